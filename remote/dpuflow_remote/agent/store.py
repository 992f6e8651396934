"""Brings a folder on the board up to date. Files are hashed on every visit, so none can be stale."""

import errno
import hashlib
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Set

from ..errors import RunError

LISTING_FILE = "package.json"
PACKAGE_FORMAT = "dpuflow-package"
_INCOMING = ".dpuflow-incoming"
KEPT_BYTES = 1 << 30
"""Of images that the present run does not use."""
SPARE_BYTES = 1 << 28
"""Such images also make way until this much of the disk is free."""


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def _free_bytes(folder: Path) -> float:
    """A root file system in RAM reports no size at all."""
    volume = os.statvfs(str(folder))
    blocks = volume.f_bavail if os.geteuid() else volume.f_bfree
    return volume.f_frsize * blocks if volume.f_blocks else float("inf")


def package_files(folder: Path) -> Set[str]:
    """What an earlier deployment put in `folder`, with what running it there has left."""
    try:
        listing = json.loads((folder / LISTING_FILE).read_text(encoding="utf-8"))
        if listing["format"] != PACKAGE_FORMAT:
            return set()
        names = {name for name in listing["files"] if not {"", ".."} & set(name.split("/"))}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return set()
    left = [*folder.glob("kernels-*.so"), *folder.glob("dpuflow_remote/**/__pycache__/*.pyc")]
    return {LISTING_FILE, *names, *(path.relative_to(folder).as_posix() for path in left)}


class Upload:
    """`files` gives each name's SHA-256 and size.

    A package changes only once all of it has arrived. Images are kept one by one, so an upload can resume.
    """

    def __init__(self, folder: Path, files: Dict[str, List[Any]], is_package: bool) -> None:
        self.folder = folder
        self._files = files
        self._is_package = is_package
        self._earlier = package_files(folder) if is_package else set()
        self._arrived: List[str] = []
        self.wanted = [
            name
            for name, (digest, _) in files.items()
            if not (folder / name).is_file() or _sha256(folder / name) != digest
        ]
        if is_package:
            self._refuse_to_overwrite()
        self.discard()
        needed = sum(files[name][1] for name in self.wanted)
        if not is_package and folder.is_dir():
            self._prune(needed)
        if self.wanted:
            (folder / _INCOMING).mkdir(parents=True)
            self._require_room(needed)

    def _prune(self, needed: int) -> None:
        """Those that were uploaded first go first."""
        names = [path.name for path in self.folder.iterdir() if re.fullmatch("[0-9a-f]{64}", path.name)]
        unused = {name: (self.folder / name).stat() for name in names if name not in self._files}
        held = sum(own.st_size for own in unused.values())
        excess = max(held - KEPT_BYTES, needed + SPARE_BYTES - _free_bytes(self.folder))
        for name in sorted(unused, key=lambda name: unused[name].st_mtime):
            if excess <= 0:
                return
            (self.folder / name).unlink()
            excess -= unused[name].st_size

    def _refuse_to_overwrite(self) -> None:
        for name in self.wanted:
            if name not in self._earlier and os.path.lexists(str(self.folder / name)):
                raise RunError(
                    f"{self.folder / name}: is not from an earlier deployment and would be lost. "
                    "Move it away, or choose another folder with --to"
                )

    def _require_room(self, needed: int) -> None:
        free = _free_bytes(self.folder)
        if needed > free:
            self.discard()
            cause = f"{needed / 1e6:.1f} MB must go into {self.folder}, and {free / 1e6:.1f} MB are free"
            raise OSError(errno.ENOSPC, cause)

    def _staged(self, name: str) -> Path:
        return self.folder / _INCOMING / hashlib.sha256(name.encode()).hexdigest()

    def append(self, name: str, content: bytes) -> None:
        digest, size = self._files[name]
        with self._staged(name).open("ab") as file:
            file.write(content)
            if file.tell() < size:
                return
        if _sha256(self._staged(name)) != digest:
            raise RunError(f"{name}: changed while it was being uploaded")
        if self._is_package:
            self._arrived.append(name)
        else:
            self._staged(name).replace(self.folder / name)

    def commit(self) -> None:
        if self._arrived:
            for name in self._earlier - set(self._files):
                # A run as root leaves bytecode that the login cannot remove. Python sees that it is old.
                with suppress(OSError if name.endswith(".pyc") else FileNotFoundError):
                    (self.folder / name).unlink()
        # With the listing first, a package that is cut off here is still known as ours.
        for name in sorted(self._arrived, key=lambda name: name != LISTING_FILE):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._staged(name).replace(self.folder / name)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(str(self.folder / _INCOMING), ignore_errors=True)
