"""Picks the reader for a set of labels."""

from pathlib import Path

from dpuflow_remote.plan import Plan

from dpuflow.errors import InputError
from dpuflow.evaluation.class_labels import read_classes
from dpuflow.evaluation.coco_labels import read_coco
from dpuflow.evaluation.dataset import Dataset
from dpuflow.evaluation.yolo_labels import read_data_yaml, read_yolo_folder


def read_labels(labels: Path, images: Path | None, plan: Plan) -> Dataset:
    """Only a data.yaml, and a classifier's folders, say where their pictures are."""
    if plan.decode["kind"] == "raw":
        raise InputError("a model with a raw head gives no boxes or classes, so labels cannot score it")
    if not labels.exists():
        raise InputError(f"{labels}: no such file or folder")
    dataset = _read(labels, images, plan)
    if not any(not truth.crowd for picture in dataset.pictures for truth in picture.truths):
        raise InputError(f"{labels}: has no object of the model's classes in these pictures")
    return dataset


def _read(labels: Path, images: Path | None, plan: Plan) -> Dataset:
    suffix, is_classifier = labels.suffix.lower(), plan.decode["kind"] == "classes"
    if is_classifier and labels.is_dir():
        return read_classes(labels, images or labels, plan.classes)
    if suffix in (".yaml", ".yml") and not is_classifier:
        return read_data_yaml(labels, images, plan.classes)
    if images is None:
        raise InputError(f"{labels}: does not say where its pictures are; pass --images")
    if is_classifier:
        return read_classes(labels, images, plan.classes)
    if labels.is_dir():
        return read_yolo_folder(labels, images, plan.classes)
    if suffix == ".json":
        return read_coco(labels, images, plan.classes)
    raise InputError(
        f"{labels}: a detector's labels are COCO JSON, a data.yaml, or a folder of YOLO text files"
    )
