"""Keeps what dpuflow leaves on a board's small disk within bounds. Standard library only."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Iterable, List, NamedTuple

CACHE = ".cache/dpuflow"
"""Under the user's home."""
KEPT_BYTES = 1 << 30
"""Of each kind of thing, beside what the present run uses."""
SPARE_BYTES = 1 << 28
"""Unused things also make way until this much of the disk is free."""


class Entry(NamedTuple):
    """Files that are of use only together."""

    last_use: float
    size: int
    files: List[Path]


def entry(files: Iterable[Path]) -> Entry:
    found = {}
    for file in files:
        with suppress(OSError):
            found[file] = file.lstat()
    last_use = max((own.st_mtime for own in found.values()), default=0)
    return Entry(last_use, sum(own.st_size for own in found.values()), list(found))


def mark_used(file: Path) -> None:
    with suppress(OSError):
        os.utime(str(file))


def free_bytes(folder: Path) -> float:
    """A root file system in RAM reports no size at all."""
    volume = os.statvfs(str(folder))
    blocks = volume.f_bavail if os.geteuid() else volume.f_bfree
    return volume.f_frsize * blocks if volume.f_blocks else float("inf")


def prune(unused: List[Entry], lacking: float) -> None:
    """Removes the longest unused first: all beyond KEPT_BYTES, and at least `lacking` bytes."""
    excess = max(sum(own.size for own in unused) - KEPT_BYTES, lacking)
    for own in sorted(unused):
        if excess <= 0:
            return
        for file in own.files:
            with suppress(OSError):  # It may be root's.
                file.unlink()
        excess -= own.size
