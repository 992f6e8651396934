"""Finds and reads the user's pictures."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import overload

import cv2
import numpy as np
from dpuflow_remote import RunError, plan
from dpuflow_remote.pictures import read_picture
from dpuflow_remote.preprocess import Preprocessor
from PIL import (
    BmpImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from dpuflow.errors import InputError
from dpuflow.graph import Tensor
from dpuflow.model import Preprocessing
from dpuflow.settings import check_size

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
RECORD_FILE = "predictions.json"
RECORD_FORMAT = "dpuflow-predictions"
"""Of the file that marks a folder as `run`'s."""
MAX_PICTURE_BYTES = 2**30
MAX_PIXELS = 2**28
MAX_SIDE = 65_500
"""As in a JPEG file."""
_DEEP_SUFFIXES = (".png", ".tif", ".tiff")
_PICTURES_TRIED = 32
_HEADER_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
    PpmImagePlugin.PpmImageFile,
    WebPImagePlugin.WebPImageFile,
)


def find_images(folder: Path) -> list[Path]:
    """Every picture in the folder and below it, sorted.

    Hidden files, BOP's masks and what `run` drew are passed over.
    """
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    if not (paths := pictures_among(visible_files(folder), folder)):
        raise InputError(f"{folder}: holds no pictures ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return paths


def pictures_among(files: Iterable[Path], folder: Path) -> list[Path]:
    paths = sorted((path for path in files if path.suffix.lower() in IMAGE_SUFFIXES), key=attrgetter("parts"))
    unwanted = {
        own
        for own in {path.parent for path in paths} - {folder}
        if _holds_bop_labels(own) or _holds_drawings(own)
    }
    return [path for path in paths if path.parent not in unwanted] if unwanted else paths


def _holds_bop_labels(folder: Path) -> bool:
    return folder.name in ("depth", "mask", "mask_visib") and folder.with_name("scene_gt.json").exists()


def _holds_drawings(folder: Path) -> bool:
    with suppress(OSError), (folder / RECORD_FILE).open("rb") as record:
        return RECORD_FORMAT.encode() in record.read(64)
    return False


def visible_files(folder: Path) -> Iterator[Path]:
    """Follows links, as data sets are often put together from them, but enters no folder twice."""
    entered = set()
    for parent, folders, files in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        if (real := Path(parent).resolve()) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name not in _SYSTEM_FOLDERS
        )
        yield from (Path(parent, name) for name in files if not name.startswith("."))


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")


def read_image(path: Path) -> np.ndarray:
    """8-bit BGR, upright."""
    check_picture(path)
    try:
        return read_picture(path)
    except RunError as error:
        raise InputError(str(error)) from error


def check_brightness(paths: Sequence[Path]) -> None:
    """Refuses a camera's 12 bits, stored in 16. One such picture among others is only a dark one."""
    tried = paths[:: len(paths) // _PICTURES_TRIED + 1]
    if tried and all(map(_leaves_high_bits_empty, tried)):
        raise InputError(
            f"{tried[0]}: has 16 bits and uses at most 12 of them, so it would be read as black. "
            "Scale the pictures to 8 bits, or to all 16"
        )


def _leaves_high_bits_empty(path: Path) -> bool:
    """A dark 8-bit picture that was widened holds multiples of 256 or of 257."""
    if path.suffix.lower() not in _DEEP_SUFFIXES:
        return False
    check_picture(path)
    with suppress(OSError, cv2.error):  # Reading the picture names what is wrong with it.
        values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if values is not None and values.dtype == np.uint16 and values.max() < 4096:
            return bool((values % 256).any() and (values % 257).any())
    return False


def write_image(path: Path, pixels: np.ndarray) -> None:
    """OpenCV's own `imwrite` reports no cause when it fails."""
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())


def is_within_limits(width: int, height: int) -> bool:
    return width * height <= MAX_PIXELS and max(width, height) <= MAX_SIDE


def check_picture(path: Path) -> None:
    """By its header alone, since a small file can unpack to gigabytes."""
    check_size(path, MAX_PICTURE_BYTES)
    if not is_within_limits(*(size := _stated_size(path))):
        raise InputError(
            f"{path}: is {size[0]}x{size[1]}. The limit is {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side"
        )


def _stated_size(path: Path) -> tuple[int, int]:
    """(0, 0) if the header is not understood. `Image.open` has a lower limit of its own, and warns of it."""
    for reader in _HEADER_READERS if path.is_file() else ():
        with suppress(Exception), reader(path) as picture:  # They share no error for a bad header.
            return picture.size
    return 0, 0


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
