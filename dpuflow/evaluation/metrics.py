"""COCO's average precision, and top-1 and top-5 accuracy. All are in points, from 0 to 100."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dpuflow_remote import Prediction
from dpuflow_remote.plan import Plan

from dpuflow.evaluation.coco_masks import predicted_masks
from dpuflow.evaluation.dataset import Dataset

Scores = dict[str, Any]
Size = tuple[int, int]


def score_classes(
    plan: Plan, dataset: Dataset, sizes: Sequence[Size], predictions: Sequence[Prediction]
) -> Scores:
    pairs = list(zip(dataset.pictures, predictions, strict=True))
    hits = {k: [picture.truths[0].label in found.labels[:k] for picture, found in pairs] for k in (1, 5)}
    return {f"top{k}": _points(np.array(own)) for k, own in hits.items()}


def score_boxes(
    plan: Plan, dataset: Dataset, sizes: Sequence[Size], predictions: Sequence[Prediction], of: str = "bbox"
) -> Scores:
    labels = sorted(
        {truth.label for picture in dataset.pictures for truth in picture.truths if not truth.crowd}
    )
    precision = _precision(dataset, sizes, predictions, labels, of)
    return {
        "ap": _points(precision),
        "ap50": _points(precision[0]),
        "ap75": _points(precision[5]),
        "ap_by_class": {plan.classes[label]: _points(precision[..., k]) for k, label in enumerate(labels)},
    }


def score_masks(
    plan: Plan, dataset: Dataset, sizes: Sequence[Size], predictions: Sequence[Prediction]
) -> Scores:
    of_masks = score_boxes(plan, dataset, sizes, predictions, "segm")
    return {f"mask_{key}": own for key, own in of_masks.items()} | score_boxes(
        plan, dataset, sizes, predictions
    )


def coco_results(dataset: Dataset, predictions: Sequence[Prediction]) -> list[dict[str, Any]]:
    """In COCO's results format, under the ids that the labels use."""
    return [
        {"image_id": picture.id, "category_id": dataset.categories[label], "bbox": box, **more}
        for picture, prediction in zip(dataset.pictures, predictions, strict=True)
        for label, box, more in _detections(prediction, picture.size)
        if label in dataset.categories
    ]


def _detections(
    prediction: Prediction, size: Size | None
) -> Iterator[tuple[int, list[float], dict[str, Any]]]:
    """With the frame's `size`, masks come too."""
    more: list[dict[str, Any]] = [{"score": score} for score in prediction.scores.tolist()]
    for own, mask in zip(more, predicted_masks(prediction, size) if size else (), strict=False):
        own["segmentation"] = mask
    corners = prediction.boxes.astype(np.float64)
    boxes = np.hstack((corners[:, :2], corners[:, 2:] - corners[:, :2])).round(3)
    return zip(prediction.labels.tolist(), boxes.tolist(), more, strict=True)


def _precision(
    dataset: Dataset, sizes: Sequence[Size], predictions: Sequence[Prediction], labels: list[int], of: str
) -> np.ndarray:
    """By overlap (0.5 to 0.95), recall and label."""
    from faster_coco_eval import COCO, COCOeval_faster

    def indexed(boxes: list[tuple[int, int, list[float], dict[str, Any]]]) -> COCO:
        annotations = [
            {"id": k, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], **more}
            for k, (image, label, box, more) in enumerate(boxes, 1)
        ]
        images = [{"id": k, "width": sizes[own][0], "height": sizes[own][1]} for k, own in enumerate(order)]
        categories = [{"id": label} for label in labels]
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    # Equal scores, which INT8 gives often, rank by picture. pycocotools takes pictures by their ids.
    ids = [picture.id for picture in dataset.pictures]
    order = sorted(range(len(ids)), key=lambda index: (isinstance(ids[index], str), ids[index]))
    truths, found = [], []
    for image, index in enumerate(order):
        scale = sizes[index] * 2 if dataset.relative else 1
        for truth in dataset.pictures[index].truths:
            box = np.multiply(truth.box, scale).tolist()
            truths.append(
                (image, truth.label, box, {"iscrowd": int(truth.crowd), "segmentation": truth.mask})
            )
        found += [
            (image, *own) for own in _detections(predictions[index], sizes[index] if of == "segm" else None)
        ]
    judge = COCOeval_faster(indexed(truths), indexed(found), of, print_function=lambda *_: None)
    judge.params.areaRng, judge.params.areaRngLbl = [[0, 1e10]], ["all"]
    judge.params.maxDets = [max(1, *(len(prediction.scores) for prediction in predictions))]
    judge.evaluate()
    judge.accumulate()
    return judge.eval["precision"][..., 0, 0]


def _points(shares: np.ndarray) -> float:
    return round(100 * float(shares.mean()), 3)
