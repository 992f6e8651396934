"""Picks the reader for a set of labels."""

from pathlib import Path

from dpuflow_remote.plan import Plan

from dpuflow.errors import InputError
from dpuflow.evaluation.class_labels import read_classes
from dpuflow.evaluation.coco_labels import read_coco
from dpuflow.evaluation.dataset import Dataset
from dpuflow.evaluation.yolo_labels import read_data_yaml, read_yolo_folder
from dpuflow.evaluation.yolo_names import YAML_SUFFIXES


def read_class_labels(labels: Path, images: Path | None, plan: Plan) -> Dataset:
    folder = images or (labels if labels.is_dir() else None)
    return read_classes(labels, require_images(folder, labels), plan.classes)


def require_images(images: Path | None, labels: Path) -> Path:
    if images is None:
        raise InputError(f"{labels}: does not say where its pictures are; pass --images")
    return images


def read_instances(labels: Path, images: Path | None, plan: Plan) -> Dataset:
    if labels.suffix.lower() != ".json":
        raise InputError(f"{labels}: labels with a mask for each object are COCO JSON")
    return read_coco(labels, require_images(images, labels), plan.classes, with_masks=True)


def read_boxes(labels: Path, images: Path | None, plan: Plan) -> Dataset:
    suffix = labels.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return read_data_yaml(labels, images, plan.classes)
    images = require_images(images, labels)
    if labels.is_dir():
        return read_yolo_folder(labels, images, plan.classes)
    if suffix == ".json":
        return read_coco(labels, images, plan.classes)
    raise InputError(
        f"{labels}: a detector's labels are COCO JSON, a data.yaml, or a folder of YOLO text files"
    )
