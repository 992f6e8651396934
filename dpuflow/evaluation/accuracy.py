"""Scores a build beside its float model, or a model on its own."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from dpuflow_remote import Prediction
from dpuflow_remote.boxes import Thresholds

from dpuflow.build import Build, open_build
from dpuflow.evaluation.dataset import Dataset, Picture
from dpuflow.evaluation.local import runnable_build
from dpuflow.evaluation.metrics import Scores, Size
from dpuflow.evaluation.tasks import Task, condensed, read_labels, score, task_of
from dpuflow.images import read_image
from dpuflow.model import Model
from dpuflow.plan.local import Runnable, runnable_model
from dpuflow.progress import Progress, silent, step

FOR_SCORING = Thresholds(confidence=0.005, nms=0.45, limit=100)
_MOST_WORKERS = 8
"""Each holds its own copy of the networks."""


@dataclass(frozen=True)
class Evaluation:
    task: Task
    dataset: Dataset
    predictions: Sequence[Prediction]
    scores: Scores
    """Of the build, under the keys of the task's titles."""
    float_scores: Scores | None
    """None for a model that came already quantized."""

    @property
    def metric(self) -> str:
        return self.task.metric

    @property
    def drop(self) -> float | None:
        """The points of `metric` that the build loses from float."""
        if self.float_scores is None:
            return None
        return round(self.float_scores[self.metric] - self.scores[self.metric], 3)


def evaluate(
    build: Build | str | Path,
    images: str | Path | None,
    labels: str | Path | Dataset,
    thresholds: Thresholds = FOR_SCORING,
    progress: Progress = silent,
) -> Evaluation:
    build = build if isinstance(build, Build) else open_build(build)
    runnables = [runnable_build(build)]
    if build.manifest.float_plan:
        runnables.append(runnable_build(build, "float_plan"))
    plan = runnables[0].plan
    folder = Path(images) if images else None
    with step(progress, "Reading the labels"):
        dataset = labels if isinstance(labels, Dataset) else read_labels(Path(labels), folder, plan)
    sizes, predictions = _predict(runnables, dataset, thresholds, progress)
    with step(progress, "Comparing with the labels"):
        scores = [score(plan, dataset, sizes, own) for own in predictions]
    return Evaluation(task_of(plan), dataset, predictions[0], scores[0], scores[1] if scores[1:] else None)


def score_model(model: Model, images: Path, labels: Path, limit: int | None = None) -> Scores:
    """For a float graph, or one that is placed and quantized. `limit` keeps only the first pictures."""
    runnable = runnable_model(model)
    dataset = read_labels(labels, images, runnable.plan)
    dataset = replace(dataset, pictures=dataset.pictures[:limit])
    sizes, (predictions,) = _predict([runnable], dataset, FOR_SCORING, silent)
    return score(runnable.plan, dataset, sizes, predictions)


def _predict(
    runnables: Sequence[Runnable], dataset: Dataset, thresholds: Thresholds, progress: Progress
) -> tuple[list[Size], list[Sequence[Prediction]]]:
    """Decodes each picture once for all the networks. A thread takes whole pictures, which scales best."""
    own = threading.local()

    def predict(picture: Picture) -> tuple[Size, list[Prediction]]:
        frame = read_image(picture.path)
        size = (frame.shape[1], frame.shape[0])
        picture.check_size(size)
        if not hasattr(own, "interpreters"):
            own.interpreters = [runnable.interpreter(thresholds, threads=1) for runnable in runnables]
        found = (interpreter.predict(frame, picture.camera) for interpreter in own.interpreters)
        return size, [condensed(runnables[0].plan, dataset, picture, prediction) for prediction in found]

    results = []
    with ThreadPoolExecutor(_workers()) as pool:
        try:
            for result in pool.map(predict, dataset.pictures):
                results.append(result)
                progress("Scoring", len(results), len(dataset.pictures))
        finally:
            pool.shutdown(cancel_futures=True)
    return [size for size, _ in results], list(zip(*(found for _, found in results), strict=True))


def _workers() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked), 1) if asked.isdecimal() else min(os.cpu_count() or 1, _MOST_WORKERS)
