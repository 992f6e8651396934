"""The engines, and the choice among them."""

from pathlib import Path

from ..errors import RunError
from ..plan import Plan, Step
from .base import Engine, EngineOpener
from .onnx import OnnxEngine

__all__ = ["Engine", "EngineOpener", "open_engine"]


def open_engine(folder: Path, step: Step, plan: Plan, threads: int = 0) -> Engine:
    """The engine that this machine has for a step of the build in `folder`."""
    if step["engine"] == "onnx":
        return OnnxEngine(str(folder / step["file"]), step["outputs"], threads)
    raise RunError(f"{folder} needs a DPU. On a machine with none, `dpuflow run` gives the same results.")
