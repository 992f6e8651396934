"""What `compile`, `inspect` and `simulate` share."""

from pathlib import Path
from typing import Annotated

import typer

from dpuflow.errors import InputError

XmodelFile = Annotated[Path, typer.Argument(metavar="X.xmodel", help="A compiled model, ours or AMD's.")]


def check_output(path: Path, suffix: str, *sources: Path) -> None:
    if path.is_char_device():
        return
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{path}: give the name of a file that ends in {suffix}")
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"{path}: is also an input, which would be lost; choose another name")
