"""What the commands share: their common options, progress bars and output."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpuflow.errors import TERMINAL_CODE
from dpuflow.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of text.")]
Board = Annotated[str | None, typer.Option("--board", help="A board profile's name or file.")]
TargetOverride = Annotated[
    str | None, typer.Option("--target", help="A DPU fingerprint or an arch.json, in place of the board's.")
]
ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A recipe's name, a recipe file or a model file.")
]
Weights = Annotated[Path | None, typer.Option("--weights", help="Trained weights, in place of the recipe's.")]
Size = Annotated[str | None, typer.Option("--size", metavar="WxH", help="The input's width and height.")]


def console(stderr: bool = False) -> "Console":
    """Markup is off, since layer and file names may hold brackets."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_error(message: object) -> None:
    """It may quote a stranger's file, whose control codes must not reach the terminal."""
    print("dpuflow:", TERMINAL_CODE.sub("?", str(message)), file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    from rich import progress

    screen = console(stderr=True)
    label = progress.TextColumn("{task.description}", markup=False)
    columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bars:
        shown: dict[str, progress.TaskID] = {}

        def report(task: str, done: int, total: int) -> None:
            if task not in shown:
                shown[task] = bars.add_task(task)
                if not screen.is_terminal:
                    screen.print(f"{task}...", soft_wrap=True)
            bars.update(shown[task], completed=done, total=total)

        yield report
