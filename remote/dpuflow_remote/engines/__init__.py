"""The engines, and the choice among them."""

from pathlib import Path

from ..errors import RunError
from ..plan import Plan, Step
from .base import Engine, EngineOpener
from .onnx import OnnxEngine
from .tensorrt import TensorRtEngine
from .vart import VartEngine

__all__ = ["Engine", "EngineOpener", "open_engine"]


def open_engine(folder: Path, step: Step, plan: Plan, threads: int = 0, batch: int = 1) -> Engine:
    """The engine that this machine has for a step of the build in `folder`."""
    if step["engine"] == "onnx":
        return OnnxEngine(str(folder / step["file"]), step["outputs"], threads)
    if step["engine"] == "tensorrt":
        return TensorRtEngine(folder, step, plan, batch)
    if step["engine"] == "dpu":
        return VartEngine(folder / step["file"], step)
    raise RunError(f"{folder} needs the engine '{step['engine']}', which this runtime does not have")
