"""Pairs the classes of a set of labels with the model's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from dpuflow.errors import InputError

Id = TypeVar("Id")

# Darknet's coco.names keeps these names from Pascal VOC.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
# Numbers, the stand-ins that exporters write, and ImageNet's WordNet ids.
_NO_NAME = re.compile(r"(class|n)?\d+")


def match_classes(
    categories: Mapping[Id, str], used: Collection[Id], classes: Sequence[str], source: Path, notes: list[str]
) -> dict[Id, int]:
    """The model's class for each category that has one. `categories` stand in the order of their ids.

    Names decide where both sides have them. One side may know more classes than the other; where each
    has a name that the other lacks, it may be one class spelt two ways, so that is refused.
    """
    theirs, ours = {id_: _key(name) for id_, name in categories.items()}, [_key(name) for name in classes]
    if list(theirs.values()) == ours:
        return {id_: label for label, id_ in enumerate(theirs)}
    named = set(theirs.values())
    if named != set(ours) and (_are_unnamed(ours) or _are_unnamed(named)):
        return _by_position(list(categories), used, len(classes), source, notes)
    label_of = {key: label for label, key in enumerate(ours)}
    counts = Counter(ours)
    if twice := [categories[id_] for id_ in used if counts[theirs[id_]] > 1]:
        raise InputError(f"{source}: the model has several classes named '{min(twice)}'")
    unknown = [name for id_, name in categories.items() if id_ in used and theirs[id_] not in label_of]
    unlabelled = [name for name, key in zip(classes, ours, strict=True) if key not in named]
    if unknown and unlabelled:
        nearest = get_close_matches(unknown[0], unlabelled, n=1)
        hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Its classes include {listed(unlabelled)}."
        raise InputError(
            f"{source}: the model has no class {listed(unknown)}. {hint} Give a class one name in both."
        )
    if unknown:
        notes.append(f"Labels of classes that the model lacks are left out: {listed(unknown)}.")
    return {id_: label_of[key] for id_, key in theirs.items() if key in label_of}


def _by_position(
    ids: list[Id], used: Collection[Id], count: int, source: Path, notes: list[str]
) -> dict[Id, int]:
    if len(ids) == count + 1 and ids[0] not in used:
        ids = ids[1:]  # a background, or the parent category that Roboflow adds
    if len(ids) != count:
        raise InputError(
            f"{source}: has {len(ids)} classes and the model has {count}, and one of them has no class "
            "names to match them by. Give the model's names in its recipe or in a .names file."
        )
    notes.append("Classes are paired by their order, as the model or the labels have no class names.")
    return {id_: label for label, id_ in enumerate(ids)}


def _key(name: str) -> str:
    key = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
    return _SYNONYMS.get(key, key)


def _are_unnamed(keys: Collection[str]) -> bool:
    return all(_NO_NAME.fullmatch(key) for key in keys)


def listed(names: Sequence[object]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
