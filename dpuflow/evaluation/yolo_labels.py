"""Labels as one text file for each picture, with or without Ultralytics' data.yaml."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml

from dpuflow.errors import InputError
from dpuflow.evaluation.classes import listed, match_classes
from dpuflow.evaluation.dataset import MAX_LABEL_BYTES, Dataset, Picture, Truth
from dpuflow.evaluation.pairing import path_parts
from dpuflow.images import find_images, visible_files
from dpuflow.settings import check_size, read_names, read_text

_NAMES_FILE = "classes.txt"
_OVERHANG = 0.1
"""How far outside the picture a coordinate may lie before it is taken for pixels."""


def read_yolo_folder(labels: Path, images: Path, classes: Sequence[str]) -> Dataset:
    texts = {
        path_parts(str(path.relative_to(labels).with_suffix(""))): path
        for path in visible_files(labels)
        if path.suffix.lower() == ".txt" and path.name != _NAMES_FILE
    }
    paths = find_images(images)
    stems = {path: path_parts(str(path.relative_to(images).with_suffix(""))) for path in paths}
    text_counts, picture_counts = (Counter(key[-1] for key in keys) for keys in (texts, stems.values()))
    by_stem = {key[-1]: path for key, path in texts.items()}
    files = {}
    for path, key in stems.items():
        unique = text_counts[key[-1]] == picture_counts[key[-1]] == 1
        files[path] = texts.get(key) or (by_stem[key[-1]] if unique else None)
        if not files[path] and text_counts[key[-1]] > picture_counts[key[-1]]:
            raise InputError(f"{labels}: several files could be the labels of {path}; give their own folder")
    orphans = sorted(path.name for path in set(texts.values()) - set(files.values()))
    if len(orphans) > sum(file is None for file in files.values()) > len(files) / 2:
        raise InputError(
            f"{labels}: is not for {images}: most pictures lack labels, and {listed(orphans)} a picture"
        )
    lists = [*labels.glob(_NAMES_FILE), *labels.glob("*.names"), *labels.parent.glob(_NAMES_FILE)]
    names = read_names(lists[0]) if lists else ()
    notes = [f"{len(orphans)} text files have no picture: {listed(orphans)}."] if orphans else []
    return _dataset(files, dict(enumerate(names)), classes, lists[0] if lists else labels, labels, notes)


def read_data_yaml(path: Path, images: Path | None, classes: Sequence[str]) -> Dataset:
    """`images` stands in for the file's `val`."""
    check_size(path)
    try:
        # This loader builds nothing but text, lists and mappings, so a class named `no` stays a name.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or "kpt_shape" in document:
        raise InputError(f"{path}: is not the data.yaml of a detection data set")
    names = _names(document, path)
    pictures = find_images(images) if images else _validation_pictures(document, path)
    return _dataset({picture: _labels_of(picture) for picture in pictures}, names, classes, path, path, [])


def _names(document: dict, path: Path) -> dict[int, str]:
    names = document.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    numbered = isinstance(names, dict) and all(re.fullmatch(r"\d{1,9}", key) for key in names)
    if not (numbered and names and all(isinstance(name, str) for name in names.values())):
        raise InputError(f"{path}: needs `names`: a list of the classes, or a mapping from their numbers")
    if document.get("nc", str(len(names))) != str(len(names)):
        raise InputError(f"{path}: `nc` does not agree with its {len(names)} names")
    return {int(key): names[key] for key in sorted(names, key=int)}


def _validation_pictures(document: dict, path: Path) -> list[Path]:
    val, root = document.get("val", ""), document.get("path", "")
    entries = val if isinstance(val, list) else [val]
    if not (entries and all(entry and isinstance(entry, str) for entry in entries) and isinstance(root, str)):
        raise InputError(f"{path}: names no `val` pictures; pass --images")
    pictures = []
    for entry in entries:
        within = Path(*path_parts(entry))
        # The last is for Roboflow's exports, which write ../valid for a folder beside the file.
        places = [path.parent / root / within, path.parent / within, path.parent / entry.removeprefix("../")]
        place = next((place for place in places if os.path.exists(place)), None)  # noqa: PTH110 (it never raises)
        if place is None:
            raise InputError(f"{path}: its `val` pictures are not at {places[0]}; pass --images")
        pictures += find_images(place) if place.is_dir() else _listed_pictures(place)
    return list(dict.fromkeys(pictures))


def _listed_pictures(path: Path) -> list[Path]:
    check_size(path, MAX_LABEL_BYTES)
    lines = [line.strip() for line in read_text(path).splitlines()]
    pictures = [path.parent / line.replace("\\", "/") for line in lines if line and not line.startswith("#")]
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
    files: dict[Path, Path | None],
    names: dict[int, str],
    classes: Sequence[str],
    names_source: Path,
    source: Path,
    notes: list[str],
) -> Dataset:
    bare = [path.name for path, file in files.items() if file is None]
    if len(bare) == len(files):
        raise InputError(f"{source}: no picture has a text file of labels, such as {listed(bare)}")
    if bare:
        notes.append(f"{len(bare)} pictures have no label file and count as empty: {listed(bare)}.")
    names = names or dict(enumerate(classes))
    truths = {path: _read_boxes(file, names) if file else [] for path, file in files.items()}
    used = {truth.label for own in truths.values() for truth in own}
    label_of = match_classes(names, used, classes, names_source, notes)
    pictures = [
        Picture(
            path,
            id_,
            [truth._replace(label=label_of[truth.label]) for truth in own if truth.label in label_of],
        )
        for (path, own), id_ in zip(truths.items(), _image_ids(list(files)), strict=True)
    ]
    return Dataset(pictures, {label: id_ for id_, label in label_of.items()}, notes, relative=True)


def _image_ids(paths: list[Path]) -> Sequence[int | str]:
    """As Ultralytics gives them, so that COCO's own pictures keep their ids."""
    ids = [int(path.stem) if path.stem.isdecimal() else path.stem for path in paths]
    return ids if len(set(ids)) == len(ids) else [str(path) for path in paths]


def _read_boxes(path: Path, names: dict[int, str]) -> list[Truth]:
    check_size(path)
    truths = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                truths.append(_truth(words, names))
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from error
    return truths


def _truth(words: list[str], names: dict[int, str]) -> Truth:
    if len(words) < 5 or len(words) % 2 == 0:
        raise ValueError(
            f"needs a class, x, y, width and height, or a class and a polygon; has {len(words)} values"
        )
    label, *values = map(float, words)
    if label not in names:
        raise ValueError(f"has the class {words[0]}, and the classes go from {min(names)} to {max(names)}")
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values):
        raise ValueError("coordinates must be shares of the picture's size, from 0 to 1")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return Truth(int(label), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("has a negative width or height")
    return Truth(int(label), (x - width / 2, y - height / 2, width, height))
