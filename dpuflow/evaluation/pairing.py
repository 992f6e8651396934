"""Finds the pictures that a label file lists by name."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from dpuflow.errors import InputError
from dpuflow.evaluation.classes import listed
from dpuflow.images import find_images


def path_parts(name: str) -> tuple[str, ...]:
    """Of a path as Windows or macOS may have written it."""
    return Path(unicodedata.normalize("NFC", name).replace("\\", "/")).parts


def pair_pictures(names: Sequence[str], images: Path, source: Path, notes: list[str]) -> dict[int, Path]:
    """The picture for each position in `names` that has one. Either side may be a subset of the other."""
    paths = find_images(images)
    endings, present, found = _by_ending(paths), set(paths), {}
    for position, parts in enumerate(map(path_parts, names)):
        if parts[-1:] in endings:
            closest = exact if (exact := images.joinpath(*parts)) in present else _closest(parts, endings)
            if closest is None:
                raise InputError(
                    f"{source}: '{'/'.join(parts)}' could be any of several pictures in {images}"
                )
            found[position] = closest
    claims = Counter(found.values())
    if twice := [path for path, count in claims.items() if count > 1]:
        raise InputError(f"{source}: has more than one entry for {twice[0]}")
    missing = [name for position, name in enumerate(names) if position not in found]
    unlisted = [path.relative_to(images) for path in paths if path not in claims]
    if not found or (missing and unlisted):
        lacks = f", and lists {listed(missing)}, which the folder lacks" if missing else ""
        raise InputError(f"{source}: is not for {images}. It does not list {listed(unlisted)}{lacks}.")
    if missing:
        notes.append(f"{len(missing)} labelled pictures are not in the folder: {listed(missing)}.")
    if unlisted:
        notes.append(f"{len(unlisted)} pictures are not in the labels and are left out: {listed(unlisted)}.")
    return found


def _by_ending(paths: Sequence[Path]) -> dict[tuple[str, ...], list[Path]]:
    """Each picture under its name, and under each longer end of its path: thousands may share a name."""
    endings = defaultdict(list)
    for path in paths:
        parts = (*path_parts(str(path.parent)), unicodedata.normalize("NFC", path.name))
        for start in range(len(parts)):
            endings[parts[start:]].append(path)
    return endings


def _closest(parts: tuple[str, ...], endings: dict[tuple[str, ...], list[Path]]) -> Path | None:
    for length in range(1, len(parts) + 1):
        if len(candidates := endings.get(parts[-length:], [])) == 1:
            return candidates[0]
    return None
