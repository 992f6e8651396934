"""The images of a benchmark, and how a result records them and their scores."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from dpuflow_remote.agent.arrays import camera_list
from dpuflow_remote.plan import Plan

from dpuflow.deployment.package import digest_and_size
from dpuflow.errors import InputError
from dpuflow.evaluation.dataset import Dataset
from dpuflow.evaluation.metrics import Scores
from dpuflow.evaluation.tasks import read_labels, task_of
from dpuflow.images import find_images
from dpuflow.results import Accuracy, DataSet, Kind


class Images:
    """On a board each is named by its hash, so its own name needs no care and it is sent only once."""

    def __init__(self, name: str, paths: Sequence[Path], dataset: Dataset | None) -> None:
        self.name, self.paths, self.dataset = name, paths, dataset
        self.digests = [digest_and_size(path)[0] for path in paths]

    @property
    def cameras(self) -> list[object]:
        """Of each picture, where the labels give them."""
        return (
            [camera_list(own.camera) for own in self.dataset.pictures if own.camera] if self.dataset else []
        )

    def record(self, plan: Plan) -> DataSet:
        labels = []
        for digest, picture in zip(self.digests, self.dataset.pictures if self.dataset else (), strict=False):
            truths = [(plan.classes[truth.label], *truth[1:]) for truth in picture.truths]
            masks = [digest_and_size(mask)[0] for mask in picture.masks]
            labels.append(json.dumps((digest, truths, *masks), default=repr))
        return DataSet(
            name=self.name,
            images=len(self.paths),
            digest=_digest(self.digests),
            labels_digest=_digest(labels) if labels else None,
        )


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


def read_images(folder: str | Path | None, labels: str | Path | None, plan: Plan) -> Images:
    if labels:
        dataset = read_labels(Path(labels), Path(folder) if folder else None, plan)
        paths = [picture.path for picture in dataset.pictures]
        return Images(Path(folder or paths[0].parent).resolve().name, paths, dataset)
    if not folder:
        raise InputError("say which pictures to run, with --images")
    return Images(Path(folder).resolve().name, find_images(Path(folder)), None)


def accuracy_record(plan: Plan, scores: Scores, images: int, kind: Kind) -> Accuracy:
    metric = task_of(plan).metric
    return Accuracy(
        kind=kind,
        images=images,
        metric=metric,
        scores={key: own for key, own in scores.items() if isinstance(own, int | float)},
        by_class=scores.get(f"{metric}_by_class", {}),
    )
