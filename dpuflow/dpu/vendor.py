"""Runs AMD's closed tools. They may exit with 0 after failing, so their logs decide."""

import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from dpuflow.dpu.target import Target
from dpuflow.errors import CheckFailed

XIR_TOOLS = ("vai_c_xir",)
CAFFE_TOOLS = ("vai_q_caffe", "vai_c_caffe")
PROTOTXT, CAFFEMODEL = "float.prototxt", "float.caffemodel"

_FATAL = re.compile(r"^.*\[UNILOG\]\[FATAL\].*$|^F\d{4,8} .*$", re.MULTILINE)
_SUBGRAPHS = re.compile(r"DPU subgraph number (\d+)")
_ON_CPU = re.compile(r"^.*has been assigned to CPU.*$", re.MULTILINE)
_QUOTED_LINES = 5


def are_installed(tools: tuple[str, ...]) -> bool:
    return all(map(shutil.which, tools))


def compile_xmodel(quantized: bytes, target: Target) -> bytes:
    with TemporaryDirectory(prefix="dpuflow-") as scratch:
        folder = _prepare(Path(scratch), {"quantized.xmodel": quantized}, target)
        log = _run(
            folder, "vai_c_xir", "-x", "quantized.xmodel", "-a", "arch.json", "-o", "out", "-n", "model"
        )
        return _compiled(folder, "vai_c_xir", log)


def compile_caffe(files: Mapping[str, bytes], batches: int, target: Target) -> bytes:
    """`files` holds PROTOTXT, CAFFEMODEL and the calibration pictures that the first names."""
    with TemporaryDirectory(prefix="dpuflow-") as scratch:
        folder = _prepare(Path(scratch), files, target)
        model = ("-model", PROTOTXT, "-weights", CAFFEMODEL, "-output_dir", "quantized")
        # Without -keep_fixed_neuron the compiler finds no fix points, and makes no DPU subgraph.
        options = ("-calib_iter", str(batches), "-keep_fixed_neuron", "-method", "1")
        log = _run(folder, "vai_q_caffe", "quantize", *model, *options)
        deployed = ("--prototxt", "quantized/deploy.prototxt", "--caffemodel", "quantized/deploy.caffemodel")
        if not all((folder / name).is_file() for name in deployed[1::2]):
            raise CheckFailed(f"vai_q_caffe wrote no quantized model. {_ending(log)}")
        log = _run(
            folder,
            "vai_c_caffe",
            *deployed,
            "--arch",
            "arch.json",
            "--output_dir",
            "out",
            "--net_name",
            "model",
        )
        return _compiled(folder, "vai_c_caffe", log)


def _prepare(folder: Path, files: Mapping[str, bytes], target: Target) -> Path:
    # One target name stands for different fingerprints in different releases, so it cannot serve here.
    (folder / "arch.json").write_text(
        json.dumps({"fingerprint": f"{target.fingerprint:#x}"}), encoding="utf-8"
    )
    (folder / "out").mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def _run(folder: Path, tool: str, *arguments: str) -> str:
    """All paths are relative, since AMD's wrappers paste them into a shell command."""
    try:
        done = subprocess.run(
            [Path(shutil.which(tool) or tool).absolute(), *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise CheckFailed(f"{tool} does not start: {error.strerror}.") from error
    if fatal := _FATAL.search(done.stdout):
        raise CheckFailed(f"{tool} failed:\n  {fatal[0].strip()}")
    if done.returncode:
        raise CheckFailed(f"{tool} ended with status {done.returncode}. {_ending(done.stdout)}")
    return done.stdout


def _compiled(folder: Path, tool: str, log: str) -> bytes:
    if _SUBGRAPHS.findall(log)[-1:] == ["0"]:
        raise CheckFailed(f"{tool} put no layer on the DPU.{_quoted(_ON_CPU.findall(log)[:_QUOTED_LINES])}")
    result = folder / "out" / "model.xmodel"
    if "Compile done" not in log or not result.is_file():
        raise CheckFailed(f"{tool} wrote no compiled model. {_ending(log)}")
    return result.read_bytes()


def _ending(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()][-_QUOTED_LINES:]
    return f"Its log ends:{_quoted(lines)}" if lines else "Its log is empty."


def _quoted(lines: list[str]) -> str:
    return "".join(f"\n  {line.strip()}" for line in lines)
