"""Tensor files: an .npz with int8 arrays under `in/<tensor name>` and `out/<tensor name>`."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from dpuflow.errors import InputError, suggestion
from dpuflow.graph import Tensor

_HEADER_ROOM = 1 << 16
_WIDEST_ELEMENT = 8


def read_inputs(path: Path, tensors: Iterable[Tensor]) -> dict[str, np.ndarray]:
    with _opened(path) as archive:
        return {tensor.name: _read(archive, f"in/{tensor.name}", tensor) for tensor in tensors}


def read_outputs(path: Path, tensors: Iterable[Tensor]) -> dict[str, np.ndarray]:
    """Those of `tensors` that the file has. It must have one, and no output besides them."""
    known = {f"out/{tensor.name}": tensor for tensor in tensors}
    with _opened(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.startswith("out/")]
        if not keys:
            raise InputError("it has no array whose name starts with 'out/'")
        if unknown := [key for key in keys if key not in known]:
            raise InputError(f"no layer on the DPU gives '{unknown[0]}'. {suggestion(unknown[0], known)}")
        return {known[key].name: _read(archive, key, known[key]) for key in keys}


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (BadZipFile, EOFError, MemoryError, RuntimeError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: it is damaged, or is not an .npz of numbers ({error})") from error


def _read(archive: ZipFile, key: str, tensor: Tensor) -> np.ndarray:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if key not in members:
        raise InputError(
            f"it has no array '{key}'. {suggestion(key, members) if members else 'It is empty.'}"
        )
    if members[key].file_size > _WIDEST_ELEMENT * tensor.size + _HEADER_ROOM:
        raise InputError(f"'{key}' must be int8 {tensor.shape}, and is far larger")
    with archive.open(members[key]) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype != np.int8 or array.shape != tensor.shape:
        raise InputError(f"'{key}' must be int8 {tensor.shape}, and is {array.dtype} {array.shape}")
    return array
