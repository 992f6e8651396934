"""A classifier's labels: a folder for each class, or a list of pictures and their classes."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from dpuflow.errors import InputError
from dpuflow.evaluation.classes import match_classes
from dpuflow.evaluation.dataset import MAX_LABEL_BYTES, Dataset, Picture, Truth
from dpuflow.evaluation.pairing import pair_pictures
from dpuflow.images import IMAGE_SUFFIXES, find_images
from dpuflow.settings import check_size, read_text

_PICTURE = rf".+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
_CLASS_COLUMNS = (("label", "class", "category"), ("labels", "class_name", "choice", "target"))
"""The second kind counts only where there is none of the first, as a name often stands beside a number."""
_LONGEST_LINE = 4096


def read_classes(labels: Path, images: Path, classes: Sequence[str]) -> Dataset:
    entries, notes = _folders(labels) if labels.is_dir() else _lines(labels), list[str]()
    paths = pair_pictures([name for name, _ in entries], images, labels, notes)
    names = sorted({name for _, name in entries})
    if all(name.isdecimal() for name in names) and not set(names) <= set(classes):
        if (highest := max(map(int, names))) >= len(classes):
            raise InputError(
                f"{labels}: has the class {highest}, and the model's go from 0 to {len(classes) - 1}"
            )
        label_of = {name: int(name) for name in names}
    elif set(names) <= set(classes) and len(set(classes)) == len(classes):
        label_of = {name: label for label, name in enumerate(classes)}
    else:
        label_of = match_classes({name: name for name in names}, set(names), classes, labels, notes)
    pictures = [
        Picture(path, entries[position][0], [Truth(label_of[entries[position][1]])])
        for position, path in paths.items()
        if entries[position][1] in label_of
    ]
    return Dataset(pictures, {label: label for label in range(len(classes))}, notes)


def _folders(labels: Path) -> list[tuple[str, str]]:
    paths = [path.relative_to(labels) for path in find_images(labels)]
    if loose := [path for path in paths if len(path.parts) == 1]:
        raise InputError(f"{labels / loose[0]}: a classifier's pictures go in a folder for each class")
    return [(str(path), path.parts[0]) for path in paths]


def _lines(labels: Path) -> list[tuple[str, str]]:
    check_size(labels, MAX_LABEL_BYTES)
    entries, header = list[tuple[str, str]](), list[str]()
    for number, line in enumerate(read_text(labels).splitlines(), 1):
        if len(line) > _LONGEST_LINE:
            raise InputError(f"{labels}, line {number}: has more than {_LONGEST_LINE} characters")
        cells = [cell.strip() for cell in _cells(line.strip(" "))]
        if not any(cells) or line.lstrip().startswith("#"):
            continue
        pictures = [cell for cell in cells if re.fullmatch(_PICTURE, cell, re.IGNORECASE)]
        if not pictures and not entries:
            header = cells
            continue
        names = _classes_in(cells, pictures, header)
        if len(pictures) != 1 or len(names) != 1:
            raise InputError(f"{labels}, line {number}: needs one picture's file name and one class")
        entries.append((pictures[0], names[0]))
    if not entries:
        raise InputError(f"{labels}: lists no picture with its class")
    return entries


def _classes_in(cells: list[str], pictures: list[str], header: list[str]) -> list[str]:
    columns = [(title, cell) for title, cell in zip(header, cells, strict=False) if cell not in pictures]
    usual, other = ([cell for title, cell in columns if title.lower() in own] for own in _CLASS_COLUMNS)
    titled = usual or other
    if not titled and len(columns) > 1 and all(title and cell in ("0", "1") for title, cell in columns):
        return [title for title, cell in columns if cell == "1"]  # Roboflow has a column for each class.
    # A column of whole numbers that has been through pandas may end in .0
    return [re.sub(r"^(\d+)\.0+$", r"\1", cell) for cell in titled or cells if cell and cell not in pictures]


def _cells(line: str) -> Sequence[str]:
    if spaced := re.fullmatch(rf"({_PICTURE}) +([^,;].*)", line, re.IGNORECASE):
        return spaced.groups()
    separator = re.search(r"[,;\t]", line)
    return next(csv.reader([line], delimiter=separator[0], skipinitialspace=True)) if separator else [line]
