"""`dpuflow eval`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpuflow.cli.console import Json, console, print_json, progress_bars
from dpuflow.errors import CheckFailed, InputError

if TYPE_CHECKING:
    from dpuflow.evaluation import Evaluation

BuildFolder = Annotated[Path, typer.Argument(metavar="BUILD", help="A folder that `dpuflow build` made.")]
Confidence = Annotated[float, typer.Option(min=0, max=1, help="Keep detections that score above this.")]
Nms = Annotated[float, typer.Option(min=0, max=1, help="Of two boxes that overlap by more, drop the worse.")]
Limit = Annotated[int, typer.Option("--max-detections", min=1, help="Keep this many for each picture.")]

_TITLES = {"ap": "AP", "ap50": "AP50", "ap75": "AP75", "top1": "Top-1", "top5": "Top-5"}


def command(
    folder: BuildFolder,
    labels: Annotated[
        Path,
        typer.Option(
            help="COCO JSON, a data.yaml or a folder of YOLO text files. "
            "For a classifier, a folder with one for each class, or a list."
        ),
    ],
    images: Annotated[Path | None, typer.Option(help="The pictures. A data.yaml names its own.")] = None,
    detections: Annotated[
        Path | None, typer.Option(help="Write the build's detections here, in COCO's results format.")
    ] = None,
    max_drop: Annotated[
        float | None, typer.Option(help="Fail if the build loses more points of AP or top-1 than this.")
    ] = None,
    confidence: Confidence = 0.005,
    nms: Nms = 0.45,
    limit: Limit = 100,
    as_json: Json = False,
) -> None:
    """Scores a build and its float model on labelled pictures, with the board's exact integers."""
    from dpuflow_remote.boxes import Thresholds

    from dpuflow.build import open_build
    from dpuflow.evaluation import evaluate
    from dpuflow.evaluation.metrics import coco_results
    from dpuflow.evaluation.outputs import check_detections_file, writing

    build, thresholds = open_build(folder), Thresholds(confidence, nms, limit)
    if max_drop is not None and not build.manifest.float_plan:
        raise InputError(
            f"{folder}: came already quantized, so --max-drop has no float model to compare with"
        )
    if detections:
        check_detections_file(detections, build)
    with progress_bars() as progress:
        result = evaluate(build, images, labels, thresholds, progress)
    if detections:
        with writing(detections) as scratch:
            scratch.write_text(json.dumps(coco_results(result.dataset, result.predictions)), encoding="utf-8")
    ok = max_drop is None or (result.drop or 0) <= max_drop
    precision = build.manifest.precision
    if as_json:
        document = {
            "model": build.manifest.name,
            "images": len(result.dataset.pictures),
            "thresholds": thresholds._asdict(),
            "float": result.float_scores,
            precision: result.scores,
            "metric": result.metric,
            "drop": result.drop,
            "ok": ok,
            "notes": result.dataset.notes,
        }
        print_json(document)
    else:
        _show(build.manifest.name, precision.upper(), result)
    if not ok:
        raise CheckFailed(
            f"{precision.upper()} loses {result.drop:g} points of {_TITLES[result.metric]}, "
            f"and --max-drop allows {max_drop:g}"
        )


def _show(name: str, precision: str, result: "Evaluation") -> None:
    from rich.table import Column, Table

    keys = [key for key in _TITLES if key in result.scores]
    table = Table("", *(Column(_TITLES[key], justify="right") for key in keys), box=None)
    rows = {precision: result.scores}
    if reference := result.float_scores:
        lost = {key: reference[key] - result.scores[key] for key in keys}
        rows = {"Float": reference, **rows, "Lost": lost}
    for title, scores in rows.items():
        table.add_row(title, *(f"{scores[key]:z.2f}" for key in keys))
    screen = console()
    screen.print(f"{name} on {len(result.dataset.pictures)} pictures, computed on this machine:")
    screen.print(table)
    for note in result.dataset.notes:
        screen.print(note, soft_wrap=True)
