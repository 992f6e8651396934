"""Tensor files: an .npz with int8 arrays under `in/<tensor name>` and `out/<tensor name>`."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from dpuflow.errors import InputError, suggestion
from dpuflow.graph import Tensor

_HEADER_ROOM = 1 << 16
_WIDEST_ELEMENT = 8


def read_inputs(path: Path, tensors: Iterable[Tensor]) -> dict[str, np.ndarray]:
    try:
        with ZipFile(path) as archive:
            return {tensor.name: _read(archive, tensor) for tensor in tensors}
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (BadZipFile, EOFError, MemoryError, RuntimeError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: it is damaged, or is not an .npz of numbers ({error})") from error


def _read(archive: ZipFile, tensor: Tensor) -> np.ndarray:
    key = f"in/{tensor.name}"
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
