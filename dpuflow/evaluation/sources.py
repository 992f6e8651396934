"""The pictures and videos that `run` is given, and the names of their annotated copies."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from dpuflow.errors import InputError
from dpuflow.evaluation.classes import listed
from dpuflow.evaluation.videos import VIDEO_SUFFIXES
from dpuflow.images import check_brightness, find_images, pictures_among, visible_files

_UNREAD_PICTURES = (".avif", ".gif", ".heic", ".heif", ".jp2", ".jxl")
_LONGEST_NAME = 200
"""In bytes."""


class Source(NamedTuple):
    path: Path
    name: str
    """Of its output, without a suffix."""

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(inputs: Sequence[Path], output: Path, notes: list[str]) -> list[Source]:
    sources, taken = [], set()
    numbers = defaultdict[str, Iterator[int]](lambda: count(2))
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given}: no such file or folder")
        if given.resolve().is_relative_to(output.resolve()):
            raise InputError(f"{given}: lies in the output folder {output}; choose another with -o")
        for path in _in_folder(given, output, notes) if given.is_dir() else [given]:
            whole = "-".join((*path.parts[len(given.parts) : -1], path.stem))
            name = stem = os.fsencode(whole)[-_LONGEST_NAME:].decode(errors="ignore") or "_"
            while name.casefold() in taken:
                name = f"{stem}-{next(numbers[stem.casefold()])}"
            taken.add(name.casefold())
            sources.append(Source(path, name))
    check_brightness([source.path for source in sources])
    return sources


def _in_folder(folder: Path, output: Path, notes: list[str]) -> list[Path]:
    """What an earlier run drew is no input, as in a second `dpuflow run BUILD .`"""
    files, real = list(visible_files(folder)), output.resolve()
    drawn = {own for own in {path.parent for path in files} if own.resolve().is_relative_to(real)}
    files = [path for path in files if path.parent not in drawn]
    for link in filter(Path.is_symlink, files):
        if Path(os.path.realpath(link)).is_relative_to(real):
            raise InputError(f"{link}: lies in the output folder {output}; choose another with -o")
    pictures = pictures_among(files, folder)
    videos = sorted(path for path in files if path.suffix.lower() in VIDEO_SUFFIXES)
    if pictures and videos:
        notes.append(f"Videos among pictures are left out; give them by name: {_names(videos)}.")
    if unread := [path for path in files if path.suffix.lower() in _UNREAD_PICTURES]:
        notes.append(f"Pictures in other formats are left out; save them as JPEG or PNG: {_names(unread)}.")
    if not (pictures or videos):
        find_images(folder)  # It words the refusal.
        raise InputError(f"{folder}: has pictures only in the output folder {output}; choose another with -o")
    return pictures or videos


def _names(paths: list[Path]) -> str:
    return listed(sorted(path.name for path in paths))
