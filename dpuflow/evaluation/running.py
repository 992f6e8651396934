"""Predictions and annotated copies for pictures, folders and videos."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from dpuflow_remote import Camera, Prediction
from dpuflow_remote.drawing import annotate_with_poses
from dpuflow_remote.plan import Arrays, Plan

from dpuflow.errors import InputError
from dpuflow.evaluation.coco_masks import predicted_masks
from dpuflow.evaluation.view import NO_VIEW, View, described_pose
from dpuflow.folders import replacing
from dpuflow.images import find_images, read_image
from dpuflow.progress import Progress, silent

RECORD_FILE = "predictions.json"
RECORD_FORMAT = "dpuflow-predictions"
RECORD_VERSION = 1
VIDEO_SUFFIXES = frozenset(
    {".avi", ".h264", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
)

Predict = Callable[[np.ndarray, Camera | None], Prediction]
Entry = dict[str, Any]


class Predictor(Protocol):
    """A build that is open, on this machine or on a board."""

    plan: Plan
    classes: list[str]

    def predict(self, frame: np.ndarray, camera: Camera | None = None) -> Prediction: ...
    def trace(self, frame: np.ndarray) -> Arrays: ...


class Source(NamedTuple):
    path: Path
    name: str
    """Of its output, without a suffix."""

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(inputs: Sequence[Path]) -> list[Source]:
    sources, taken = [], set()
    numbers = defaultdict[str, Iterator[int]](lambda: count(2))
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given}: no such file or folder")
        for path in find_images(given) if given.is_dir() else [given]:
            name = stem = "-".join((*path.relative_to(given).parts[:-1], path.stem))[-200:]
            while name.casefold() in taken:
                name = f"{stem}-{next(numbers[stem])}"
            taken.add(name.casefold())
            sources.append(Source(path, name))
    return sources


def run_sources(
    sources: Sequence[Source],
    predict: Predict,
    plan: Plan,
    output: Path,
    progress: Progress = silent,
    view: View = NO_VIEW,
) -> dict[str, Any]:
    """Replaces `output` with the annotated copies and a record of the predictions, and returns that."""
    for source in sources:
        if source.path.resolve().is_relative_to(output.resolve()):
            raise InputError(f"{source.path}: lies in the output folder {output}; choose another with -o")
    entries: list[Entry] = []
    with replacing(output, _written_earlier) as folder:
        for done, source in enumerate(sources, 1):
            if source.is_video:
                entries += _run_video(source, predict, plan, view, folder, progress)
            else:
                entries.append(_run_picture(source, predict, plan, view, folder))
            progress("Predicting", done, len(sources))
        record = {"format": RECORD_FORMAT, "version": RECORD_VERSION, "results": entries}
        (folder / RECORD_FILE).write_text(json.dumps(record, indent=1), encoding="utf-8")
    return record


def dpu_edges(model: Predictor, frame: np.ndarray) -> Arrays:
    """The int8 tensors that go into and come out of each DPU subgraph."""
    steps = [step for step in model.plan.network if step.get("engine") == "dpu"]
    if not steps:
        raise InputError("--dump writes the tensors at the DPU's edges, and this build is not for a DPU")
    values = model.trace(frame)
    sides = (("in", "inputs"), ("out", "outputs"))
    return {f"{side}/{name}": values[name] for step in steps for side, key in sides for name in step[key]}


def _written_earlier(folder: Path) -> set[str]:
    try:
        record = json.loads((folder / RECORD_FILE).read_text(encoding="utf-8"))
        names = {
            own.get("file") for entry in record["results"] for own in (entry, *entry.get("label_maps", ()))
        }
        return {RECORD_FILE, *names} if record["format"] == RECORD_FORMAT else set()
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return set()


def _run_picture(source: Source, predict: Predict, plan: Plan, view: View, folder: Path) -> Entry:
    frame = read_image(source.path)
    prediction = predict(frame, view.camera_for(frame, source.path))
    if prediction.outputs:
        file = folder / f"{source.name}.npz"
        np.savez(file, allow_pickle=False, **{f"out/{name}": own for name, own in prediction.outputs.items()})
    else:
        file = folder / f"{source.name}.jpg"
        file.write_bytes(
            cv2.imencode(".jpg", annotate_with_poses(frame, prediction, plan, view.camera))[1].tobytes()
        )
    entry = {"input": str(source.path), "file": file.name, **_described(prediction, plan, frame, view.units)}
    for number, labels in enumerate(() if prediction.label_maps is None else prediction.label_maps):
        name = f"{source.name}.{number}.png" if plan.decode["inputs"][1:] else f"{source.name}.png"
        (folder / name).write_bytes(cv2.imencode(".png", labels)[1].tobytes())
        entry["label_maps"][number]["file"] = name
    return entry


def _run_video(
    source: Source, predict: Predict, plan: Plan, view: View, folder: Path, progress: Progress
) -> Iterator[Entry]:
    file, frames = folder / f"{source.name}.mp4", 0
    capture, writer = cv2.VideoCapture(str(source.path.absolute()), cv2.CAP_FFMPEG), cv2.VideoWriter()
    try:
        while (read := capture.read())[0]:
            frame = read[1]
            prediction = predict(frame, view.camera_for(frame, source.path))
            if prediction.outputs:
                raise InputError(f"{source.path}: a model with a raw head has nothing to draw on a video")
            rate, size = capture.get(cv2.CAP_PROP_FPS) or 25, (frame.shape[1], frame.shape[0])
            if not frames and not writer.open(
                str(file), cv2.VideoWriter.fourcc(*"mp4v"), round(rate, 2), size
            ):
                raise InputError(f"{source.path}: OpenCV cannot write its annotated copy")
            writer.write(annotate_with_poses(frame, prediction, plan, view.camera))
            yield {
                "input": str(source.path),
                "file": file.name,
                "frame": frames,
                **_described(prediction, plan, frame, view.units),
            }
            frames += 1
            progress(source.path.name, frames, max(frames, int(capture.get(cv2.CAP_PROP_FRAME_COUNT))))
    finally:
        capture.release()
        writer.release()
    if not frames:
        raise InputError(f"{source.path}: not a video, or a damaged one")


def _class_shares(maps: np.ndarray, plan: Plan) -> Iterator[Entry]:
    names = iter(plan.classes)
    for output, labels, classes in zip(plan.decode["inputs"], maps, plan.decode["counts"], strict=True):
        shares = np.bincount(labels.ravel(), minlength=classes) / labels.size
        found = [
            {"class": next(names), "label": k, "share": round(own, 6)}
            for k, own in enumerate(shares.tolist())
        ]
        yield {"output": output, "classes": [own for own in found if own["share"]]}


def _described(prediction: Prediction, plan: Plan, frame: np.ndarray, units: str) -> Entry:
    if prediction.label_maps is not None:
        return {"label_maps": list(_class_shares(prediction.label_maps, plan))}
    if prediction.outputs:
        return {"outputs": {name: list(values.shape) for name, values in prediction.outputs.items()}}
    found = [
        {"class": plan.classes[label], "label": label, "score": round(score, 5)}
        for label, score in zip(prediction.labels.tolist(), prediction.scores.tolist(), strict=True)
    ]
    if len(found) != len(prediction.boxes):
        return {"classes": found}
    for own, mask in zip(found, predicted_masks(prediction, (frame.shape[1], frame.shape[0])), strict=False):
        own["mask"] = mask
    for own, pose in zip(found, () if prediction.poses is None else prediction.poses, strict=False):
        own["pose"] = described_pose(pose, units)
    boxes = prediction.boxes.astype(np.float64).round(2).tolist()
    return {"detections": [own | {"box": box} for own, box in zip(found, boxes, strict=True)]}
