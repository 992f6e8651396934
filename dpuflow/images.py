"""Finds and reads the user's pictures."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import overload

import numpy as np
from dpuflow_remote import RunError, plan
from dpuflow_remote.pictures import read_picture
from dpuflow_remote.preprocess import Preprocessor

from dpuflow.errors import InputError
from dpuflow.graph import Tensor
from dpuflow.model import Preprocessing

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)


def find_images(folder: Path) -> list[Path]:
    """Every picture in the folder and below it, sorted. Hidden files and BOP's masks are passed over."""
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    paths = sorted(path for path in visible_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES)
    paths = [path for path in paths if path.parent == folder or not _is_bop_label(path)]
    if not paths:
        raise InputError(f"{folder}: holds no pictures ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return paths


def _is_bop_label(path: Path) -> bool:
    return (
        path.parent.name in ("depth", "mask", "mask_visib")
        and path.parent.with_name("scene_gt.json").exists()
    )


def visible_files(folder: Path) -> Iterator[Path]:
    """Follows links, as data sets are often put together from them, but enters no folder twice."""
    entered = set()
    for parent, folders, files in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        if (real := Path(parent).resolve()) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        yield from (Path(parent, name) for name in files if not name.startswith("."))


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")


def read_image(path: Path) -> np.ndarray:
    """8-bit BGR, upright."""
    try:
        return read_picture(path)
    except RunError as error:
        raise InputError(str(error)) from error


class Samples(Sequence[dict[str, np.ndarray]]):
    """The network's float32 input for each picture, decoded when it is asked for."""

    def __init__(self, paths: Sequence[Path], tensor: Tensor, preprocessing: Preprocessing) -> None:
        self.paths = paths
        self._tensor = tensor
        self._preprocessing = preprocessing
        self._preprocess = Preprocessor(preprocessing.model_dump(), plan.Tensor(tensor.shape, None))

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> dict[str, np.ndarray]: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "dict[str, np.ndarray] | Samples":
        if isinstance(index, slice):
            return Samples(self.paths[index], self._tensor, self._preprocessing)
        return {self._tensor.name: self._preprocess(read_image(self.paths[index]))[0]}
