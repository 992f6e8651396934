"""Labels as one text file for each picture, with or without Ultralytics' data.yaml."""

import os
from collections.abc import Sequence
from math import isfinite
from pathlib import Path

from dpuflow.errors import InputError
from dpuflow.evaluation.classes import listed, match_classes
from dpuflow.evaluation.dataset import MAX_LABEL_BYTES, Box, Dataset, Picture, Truth
from dpuflow.evaluation.pairing import pair_files
from dpuflow.evaluation.yolo_names import NAMES_FILE, Names, described_names, find_names, read_description
from dpuflow.images import find_images, visible_files
from dpuflow.settings import check_size, read_text

_OVERHANG = 0.1
"""How far outside the picture a coordinate may lie before it is taken for pixels."""


def read_yolo_folder(labels: Path, images: Path, classes: Sequence[str]) -> Dataset:
    texts = sorted(
        path
        for path in visible_files(labels)
        if path.suffix.lower() == ".txt" and path.name.lower() != NAMES_FILE
    )
    paths = find_images(images)
    paired = pair_files(texts, labels, paths, images)
    orphans = sorted(path.name for path in set(texts) - set(paired.values()))
    if len(orphans) > len(paths) - len(paired) > len(paths) / 2:
        raise InputError(
            f"{labels}: is not for {images}: most pictures lack labels, and {listed(orphans)} a picture"
        )
    names = find_names(paired.values(), labels) or Names(labels, dict(enumerate(classes)))
    notes = [f"{len(orphans)} text files have no picture: {listed(orphans)}."] if orphans else []
    return _dataset({path: paired.get(path) for path in paths}, names, classes, labels, notes)


def read_data_yaml(path: Path, images: Path | None, classes: Sequence[str]) -> Dataset:
    """`images` stands in for the file's `val`."""
    document = read_description(path)
    names = described_names(document, path)
    pictures = find_images(images) if images else _validation_pictures(document, path)
    return _dataset({picture: _labels_of(picture) for picture in pictures}, names, classes, path, [])


def _validation_pictures(document: dict, path: Path) -> list[Path]:
    val, root = document.get("val", ""), document.get("path", "")
    entries = val if isinstance(val, list) else [val]
    if not (entries and all(entry and isinstance(entry, str) for entry in entries) and isinstance(root, str)):
        raise InputError(f"{path}: names no `val` pictures; pass --images")
    pictures = []
    for entry in dict.fromkeys(entries):
        within = entry.replace("\\", "/")
        # The last is for Roboflow's exports, which write ../valid for a folder beside the file.
        places = [path.parent / root / within, path.parent / within, path.parent / within.removeprefix("../")]
        place = next((place for place in places if os.path.exists(place)), None)  # noqa: PTH110 (it never raises)
        if place is None:
            raise InputError(f"{path}: its `val` pictures are not at {places[0]}; pass --images")
        pictures += find_images(place) if place.is_dir() else _listed_pictures(place)
    return list(dict.fromkeys(pictures))


def _listed_pictures(path: Path) -> list[Path]:
    check_size(path, MAX_LABEL_BYTES)
    lines = [line.strip() for line in read_text(path).splitlines()]
    names = [line.replace("\\", "/") for line in lines if line and not line.startswith("#")]
    # CVAT starts each line with a folder `data`, which its export does not have.
    prefix = "" if (path.parent / "data").is_dir() else "data/"
    pictures = [path.parent / name.removeprefix(prefix) for name in names]
    if absent := [str(own)[-200:] for own in pictures if not os.path.isfile(own)]:  # noqa: PTH113 (as above)
        raise InputError(f"{path}: lists pictures that are not there: {listed(absent)}")
    return pictures


def _labels_of(picture: Path) -> Path | None:
    """Ultralytics' rule: the last `images` in the path becomes `labels`."""
    text = picture.absolute().with_suffix(".txt")
    folder = next((parent for parent in text.parents if parent.name == "images"), None)
    places = [folder.with_name("labels") / text.relative_to(folder), text] if folder else [text]
    return next((place for place in places if place.is_file()), None)


def _dataset(
    files: dict[Path, Path | None], names: Names, classes: Sequence[str], source: Path, notes: list[str]
) -> Dataset:
    bare = [path.name for path, file in files.items() if file is None]
    if len(bare) == len(files):
        raise InputError(f"{source}: no picture has a text file of labels, such as {listed(bare)}")
    if bare:
        notes.append(f"{len(bare)} pictures have no label file and count as empty: {listed(bare)}.")
    boxes = {path: _read_boxes(file, names.by_number) if file else [] for path, file in files.items()}
    used = {number for own in boxes.values() for number, _ in own}
    label_of = match_classes(names.by_number, used, classes, names.source, notes)
    pictures = [
        Picture(path, id_, [Truth(label_of[number], box) for number, box in own if number in label_of])
        for (path, own), id_ in zip(boxes.items(), _image_ids(list(files)), strict=True)
    ]
    return Dataset(pictures, {label: id_ for id_, label in label_of.items()}, notes, relative=True)


def _image_ids(paths: list[Path]) -> Sequence[int | str]:
    """As Ultralytics gives them, so that COCO's own pictures keep their ids."""
    ids = [int(path.stem) if path.stem.isdecimal() else path.stem for path in paths]
    return ids if len(set(ids)) == len(ids) else [str(path) for path in paths]


def _read_boxes(path: Path, names: dict[int, str]) -> list[tuple[int, Box]]:
    check_size(path)
    boxes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                boxes.append(_box(words, names))
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from error
    return boxes


def _box(words: list[str], names: dict[int, str]) -> tuple[int, Box]:
    if len(words) < 5 or len(words) % 2 == 0:
        raise ValueError(
            f"needs a class, x, y, width and height, or a class and a polygon; has {len(words)} values"
        )
    label, *values = map(float, words)
    if label not in names:
        raise ValueError(f"has the class {words[0]}, and the classes go from {min(names)} to {max(names)}")
    if min(values) < -_OVERHANG or max(values) > 1 + _OVERHANG or not isfinite(sum(values)):
        raise ValueError("coordinates must be shares of the picture's size, from 0 to 1")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return int(label), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("has a negative width or height")
    return int(label), (x - width / 2, y - height / 2, width, height)
