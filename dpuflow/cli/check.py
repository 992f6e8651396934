import sys
from typing import TYPE_CHECKING, Annotated

import typer

from dpuflow.cli.console import Json, Size, TargetOverride, print_json, progress_bars
from dpuflow.cli.summary import describe_dpu, print_summary

if TYPE_CHECKING:
    from dpuflow.build.checking import Check


def command(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Recipes' names, recipe files or model files.")
    ],
    boards: Annotated[
        list[str] | None, typer.Option("--board", help="A board profile's name or file. May be repeated.")
    ] = None,
    target: TargetOverride = None,
    size: Size = None,
    as_json: Json = False,
) -> None:
    """Compiles and verifies models with no weights, images or network, as a check for CI."""
    from dpuflow.build.checking import check_models
    from dpuflow.recipes import parse_size

    with progress_bars() as progress:
        dimensions = None if size is None else parse_size(size)
        checks = check_models(models, boards or (), target=target, size=dimensions, progress=progress)
    if as_json:
        print_json([_document(check) for check in checks])
    else:
        for check in checks:
            _print(check)
    errors = [check.error for check in checks if check.error]
    for message in dict.fromkeys(map(str, errors)):
        print(f"dpuflow: {message}", file=sys.stderr)
    raise typer.Exit(max((error.exit_status for error in errors), default=0))


def _document(check: "Check") -> dict[str, object]:
    summary = check.summary.model_dump(mode="json", exclude_none=True) if check.summary else {}
    return {
        "model": check.model,
        "board": check.board.name,
        "ok": check.ok,
        "error": check.error and str(check.error),
        "target": check.board.target.name,
        "fingerprint": hex(check.board.target.fingerprint),
        "parameters": check.parameters,
        "macs": check.macs,
        "dpu_subgraphs": 0,
    } | summary


def _print(check: "Check") -> None:
    board, heading = check.board, f"{check.model} for {check.board.name}"
    if check.summary is None:
        print(f"{heading}: FAILED")
        return
    from dpuflow.build.building import board_records

    record, target = board_records(board)
    if target:
        print_summary(f"{heading}: ok", describe_dpu(record, target), check.summary)
