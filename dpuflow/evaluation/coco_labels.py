"""Labels in COCO's JSON format."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from dpuflow.errors import InputError
from dpuflow.evaluation.classes import match_classes
from dpuflow.evaluation.coco_masks import Rle, labelled_mask
from dpuflow.evaluation.dataset import MAX_LABEL_BYTES, Dataset, Picture, Truth
from dpuflow.evaluation.pairing import pair_pictures
from dpuflow.settings import check_size, read_json, validated

_Position = Annotated[float, Field(gt=-1e9, lt=1e9)]
_Length = Annotated[float, Field(ge=0, lt=1e9)]


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _Image(_Entry):
    id: int | str
    file_name: Annotated[str, Field(validation_alias=AliasChoices("file_name", "coco_url"))]
    width: int | None = None
    height: int | None = None


class _Annotation(_Entry):
    image_id: int | str
    category_id: int
    bbox: tuple[_Position, _Position, _Length, _Length]
    iscrowd: Annotated[bool, BeforeValidator(lambda value: value or False)] = False
    segmentation: Any = None


class _Category(_Entry):
    id: int
    name: str


class _Instances(_Entry):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path, images: Path, classes: Sequence[str], with_masks: bool = False) -> Dataset:
    instances, notes = _parse(path), list[str]()
    paths = pair_pictures([image.file_name for image in instances.images], images, path, notes)
    present = {str(instances.images[position].id) for position in paths}
    annotations = [entry for entry in instances.annotations if str(entry.image_id) in present]
    if annotations and all(max(entry.bbox) <= 1 for entry in annotations):
        raise InputError(
            f"{path}: no box goes beyond 1. COCO's boxes are in pixels, not shares of the picture."
        )
    names = {category.id: category.name for category in sorted(instances.categories, key=lambda c: c.id)}
    label_of = match_classes(names, {entry.category_id for entry in annotations}, classes, path, notes)
    truths, by_id = defaultdict(list), {str(image.id): image for image in instances.images}
    for entry in annotations:
        if entry.category_id in label_of:
            mask = _mask(entry, by_id[str(entry.image_id)], path) if with_masks else None
            truths[str(entry.image_id)].append(
                Truth(label_of[entry.category_id], entry.bbox, entry.iscrowd, mask)
            )
    pictures = []
    for position, file in paths.items():
        image = instances.images[position]
        size = (image.width, image.height) if image.width and image.height else None
        pictures.append(Picture(file, image.id, truths[str(image.id)], size))
    return Dataset(pictures, {label: id_ for id_, label in label_of.items()}, notes)


def _mask(entry: _Annotation, image: _Image, path: Path) -> Rle:
    try:
        return labelled_mask(entry.segmentation, image.width, image.height)
    except ValueError as error:
        raise InputError(f"{path}: an object in '{image.file_name}' {error}") from error


def _parse(path: Path) -> _Instances:
    check_size(path, MAX_LABEL_BYTES)
    document = read_json(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: is not COCO labels: an object with images, annotations and categories")
    instances = validated(document, _Instances, path)
    image_ids = Counter(str(image.id) for image in instances.images)
    category_ids = Counter(str(category.id) for category in instances.categories)
    for kind, ids in (("image", image_ids), ("category", category_ids)):
        if twice := [id_ for id_, count in ids.items() if count > 1]:
            raise InputError(f"{path}: the {kind} id {twice[0]} is given twice")
        for index, entry in enumerate(instances.annotations):
            if (id_ := str(getattr(entry, f"{kind}_id"))) not in ids:
                raise InputError(f"{path}: annotations[{index}] has the {kind}_id {id_}, which is not listed")
    return instances
