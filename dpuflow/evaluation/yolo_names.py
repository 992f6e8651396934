"""The class names that come with YOLO text files."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dpuflow.errors import InputError
from dpuflow.settings import check_size, read_bytes, read_names, read_text

NAMES_FILE = "classes.txt"
MAX_YAML_BYTES = 2**20
_OTHER_LISTS = (".names", ".labels")
_SPLIT = re.compile(r"(train|training|val|valid|validation|test|testing)(?![a-z])", re.IGNORECASE)
YAML_SUFFIXES = (".yaml", ".yml")


class Names(NamedTuple):
    source: Path
    by_number: dict[int, str]


def read_description(path: Path) -> dict[str, Any]:
    """Ultralytics' data.yaml."""
    check_size(path, MAX_YAML_BYTES)
    try:
        # This loader builds nothing but text, lists and mappings, so a class named `no` stays a name.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or "kpt_shape" in document:
        raise InputError(f"{path}: is not the data.yaml of a detection data set")
    return document


def described_names(document: dict[str, Any], path: Path) -> Names:
    names = document.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    numbered = isinstance(names, dict) and all(re.fullmatch(r"\d{1,9}", key) for key in names)
    if not (numbered and names and all(isinstance(name, str) for name in names.values())):
        raise InputError(f"{path}: needs `names`: a list of the classes, or a mapping from their numbers")
    if document.get("nc", str(len(names))) != str(len(names)):
        raise InputError(f"{path}: `nc` does not agree with its {len(names)} names")
    return Names(path, {int(key): names[key] for key in sorted(names, key=int)})


def find_names(files: Iterable[Path], labels: Path) -> Names | None:
    """The list nearest to the text files, from their own folder up to the top of their data set.

    That is the folder above `labels`, or the one above that for `valid/labels` and `labels/val`.
    """
    whole = labels.resolve()
    is_split = whole.parent.name == "labels" or (whole.name == "labels" and _SPLIT.match(whole.parent.name))
    above = whole.parents[: 2 if is_split else 1]
    listed_in = cache(_listed_in)
    found = []
    for folder in sorted({file.parent for file in files}):
        inner = [own for own in (folder, *folder.parents) if own.is_relative_to(labels)]
        found += next(filter(None, map(listed_in, (*inner, *above))), [])
    if other := next((own for own in found if own.by_number != found[0].by_number), None):
        raise InputError(
            f"{labels}: {found[0].source} and {other.source} name the classes differently. "
            f"Keep one list, as {NAMES_FILE} beside the text files."
        )
    return found[0] if found else None


def _listed_in(folder: Path) -> list[Names]:
    files = [path for path in sorted(folder.glob("[!.]*.*")) if _may_list(path) and path.is_file()]
    lists = []
    for path in [path for path in files if path.name.lower() == NAMES_FILE] or files:
        if path.suffix.lower() not in YAML_SUFFIXES:
            lists.append(Names(path, dict(enumerate(read_names(path)))))
        elif path.stat().st_size <= MAX_YAML_BYTES and re.search(
            rb"(?m)^(\xef\xbb\xbf)?names *:", read_bytes(path, MAX_YAML_BYTES)
        ):
            lists.append(described_names(read_description(path), path))
    return [own for own in lists if own.by_number]


def _may_list(path: Path) -> bool:
    return path.name.lower() == NAMES_FILE or path.suffix.lower() in (*_OTHER_LISTS, *YAML_SUFFIXES)
