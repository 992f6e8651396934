"""`dpuflow run`."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from dpuflow.cli.console import Json, console, print_json, progress_bars
from dpuflow.cli.eval import BuildFolder, Confidence, Limit, Nms
from dpuflow.errors import InputError


def command(
    folder: BuildFolder,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Pictures, folders or videos.")],
    output: Annotated[
        Path,
        typer.Option("-o", "--output", help="The folder for annotated copies. It replaces an earlier run's."),
    ] = Path("predictions"),
    dump: Annotated[
        Path | None, typer.Option(help="Write one picture's int8 tensors at the DPU's edges to this .npz.")
    ] = None,
    confidence: Confidence = 0.3,
    nms: Nms = 0.45,
    limit: Limit = 100,
    as_json: Json = False,
) -> None:
    """Predicts on pictures or videos, with the board's exact integers, and draws the results."""
    from dpuflow_remote.boxes import Thresholds

    from dpuflow.build import open_build
    from dpuflow.evaluation import open_model
    from dpuflow.evaluation.outputs import check_dump_file, write_arrays
    from dpuflow.evaluation.running import dpu_edges, find_sources, run_sources
    from dpuflow.images import read_image

    build, sources = open_build(folder), find_sources(inputs)
    if dump:
        if len(sources) > 1 or sources[0].is_video:
            raise InputError("--dump holds the tensors of one picture; give just one")
        check_dump_file(dump, build)
    model = open_model(build, Thresholds(confidence, nms, limit))
    tensors = dpu_edges(model, read_image(sources[0].path)) if dump else {}
    with progress_bars() as progress:
        record = run_sources(sources, model.predict, model.classes, output, progress)
    if dump:
        write_arrays(dump, tensors)
    if as_json:
        print_json(record | {"output": str(output)})
        return
    screen = console()
    for path, entries in groupby(record["results"], key=lambda entry: entry["input"]):
        screen.print(f"{path}: {_summary(list(entries))}", soft_wrap=True)
    screen.print(f"Results are in {output}", soft_wrap=True)


def _summary(entries: list[dict[str, Any]]) -> str:
    first = entries[0]
    if "frame" in first:
        return f"{len(entries)} frames"
    if "outputs" in first:
        return ", ".join(f"{name} {tuple(shape)}" for name, shape in first["outputs"].items())
    if "classes" in first:
        return ", ".join(f"{found['class']} {found['score']:.2f}" for found in first["classes"])
    counts = Counter(found["class"] for found in first["detections"])
    return ", ".join(f"{count} x {name}" for name, count in counts.items()) or "nothing found"
