"""Keys for the cache, made from what things hold and not from where they lie."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType

import numpy as np
from pydantic import BaseModel

from dpuflow.folders import sha256_of


class Digests:
    """Reads each file once, so it is good for one run of a study."""

    def __init__(self) -> None:
        self._files: dict[Path, str] = {}
        self._keys: dict[Hashable, str] = {}
        self._version = version("dpuflow")

    def of_file(self, path: Path) -> str:
        if path not in self._files:
            self._files[path] = sha256_of(path)
        return self._files[path]

    def key(self, *things: object) -> str:
        digest = hashlib.sha256()
        for piece in self._pieces((self._version, things)):
            digest.update(len(piece).to_bytes(8) + piece)
        return digest.hexdigest()[:20]

    def shared_key(self, name: Hashable, things: Callable[[], tuple[object, ...]]) -> str:
        """The key of what many cells have in common, worked out for the first that asks under `name`."""
        if name not in self._keys:
            self._keys[name] = self.key(*things())
        return self._keys[name]

    def _pieces(self, thing: object) -> Iterator[bytes]:
        if thing is None or isinstance(thing, str | bytes | int | float | Enum | np.generic):
            yield repr(thing).encode(errors="backslashreplace")
        elif isinstance(thing, np.ndarray):
            yield from (f"{thing.dtype}{thing.shape}".encode(), thing.tobytes())
        elif isinstance(thing, Path):
            yield self.of_file(thing).encode()
        else:
            parts = _parts(thing)
            yield f"{type(thing).__name__}[{len(parts)}]".encode()
            for part in parts:
                yield from self._pieces(part)


def _parts(thing: object) -> list[object]:
    """Never by pickle or repr, which may differ between runs, or be equal for different things."""
    if isinstance(thing, list | tuple | range | BaseModel):
        return list(thing)
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, set | frozenset):
        return sorted(thing)
    if is_dataclass(thing):
        return [getattr(thing, field.name) for field in fields(thing)]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, FunctionType):
        return [thing.__qualname__, *(cell.cell_contents for cell in thing.__closure__ or ())]
    raise TypeError(f"cannot tell what a {type(thing).__name__} holds")
