"""Result files that appear whole, and never take the place of a user's own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from dpuflow_remote.plan import load_plan

from dpuflow.build import Build
from dpuflow.errors import InputError
from dpuflow.evaluation.tasks import TASKS


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` if the block ends well."""
    try:
        if path.exists() and not path.is_file():  # a pipe, or /dev/null
            yield path
            return
        final = path.resolve()
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".dpuflow-", dir=final.parent) as scratch:
            yield Path(scratch, final.name)
            Path(scratch, final.name).replace(final)
    except OSError as error:
        raise InputError(f"{path}: cannot write here: {error.strerror}") from error


def check_detections_file(path: Path, build: Build) -> None:
    task = TASKS.get(load_plan(build.folder).kind)
    if not (task and task.results):
        raise InputError(f"{build.folder}: is no detector, so --detections has nothing to write")
    _check_replaceable(path, build, (b'[{"image_id"', b"[]", b"scene_id,im_id"), "detections")


def check_dump_file(path: Path, build: Build) -> None:
    if path.suffix != ".npz":
        raise InputError(f"{path}: the name of a dump must end in .npz")
    _check_replaceable(path, build, (b"PK",), "tensors")


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with writing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _check_replaceable(path: Path, build: Build, openings: tuple[bytes, ...], content: str) -> None:
    try:
        if path.is_dir():
            raise InputError(f"{path}: is a folder; give a file's name")
        if path.resolve() in {(build.folder / name).resolve() for name in build.manifest.files}:
            raise InputError(f"{path}: is part of the build; choose another name")
        if path.is_file():
            with path.open("rb") as file:
                opening = file.read(16)
            if opening and not opening.startswith(openings):
                raise InputError(f"{path}: holds something other than {content}; choose another name")
    except OSError as error:
        raise InputError(f"{path}: cannot write here: {error.strerror}") from error
