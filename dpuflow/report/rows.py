"""One row of the report, and which rows may be compared."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from dpuflow.build.summary import Summary
from dpuflow.evaluation.tasks import TASKS
from dpuflow.results import Accuracy, DataSet, Kind, Power, Run, System, ThresholdsRecord, Timing

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

SCOPES = {
    "board": "whole board",
    "module": "module only",
    "chip": "chip only",
    "cpu": "CPU only",
    "unknown": "unknown scope",
}
DPU_ONLY = "DPU only"


def metric_title(key: str) -> str:
    titles = {key: title for task in TASKS.values() for key, title in task.titles.items()}
    return (titles | {"ap": "mAP", "ap50": "mAP50", "ap75": "mAP75"}).get(key, key)


def size_text(size: tuple[int, int] | None) -> str:
    return f"{size[0]}x{size[1]}" if size else ""


class Conditions(NamedTuple):
    """Results are ranked together only if all of these are equal."""

    data: tuple[str, str | None] | None
    metric: str | None
    size: tuple[int, int] | None
    thresholds: ThresholdsRecord | None


@dataclass(frozen=True, eq=False)
class Row:
    """A model on a board, with one threshold and one number of streams."""

    model: str
    board: str
    precision: str
    size: tuple[int, int]
    data: DataSet | None = None
    """None for a build that was given without a result."""
    thresholds: ThresholdsRecord | None = None
    run: Run | None = None
    """None where there is neither a measurement nor an estimate of speed."""
    accuracy: Accuracy | None = None
    system: System | None = None
    problem: str | None = None
    """Why the result is partial."""
    notes: tuple[str, ...] = ()

    @property
    def conditions(self) -> Conditions:
        data = (self.data.digest, self.data.labels_digest) if self.data else None
        return Conditions(data, self.accuracy.metric if self.accuracy else None, self.size, self.thresholds)

    @property
    def platform(self) -> str:
        return f"{self.board} {self.precision.upper()}"

    @property
    def streams(self) -> int:
        return self.run.streams if self.run else 0

    @property
    def score(self) -> float | None:
        return self.accuracy.scores.get(self.accuracy.metric) if self.accuracy else None

    @property
    def power(self) -> Power | None:
        return self.run.power if self.run else None

    @property
    def kind(self) -> Kind:
        """Of its times, or else of its accuracy."""
        return self.run.kind if self.run else self.accuracy.kind if self.accuracy else "estimated"

    @property
    def covers(self) -> str:
        """What its latency takes in."""
        if self.run is None:
            return ""
        if self.run.kind != "estimated":
            return "end to end"
        return "DPU plus a PC's host code" if "preprocess" in self.run.phases else DPU_ONLY


class Timed(NamedTuple):
    row: Row
    run: Run


def timed(rows: Iterable[Row]) -> list[Timed]:
    return [Timed(row, row.run) for row in rows if row.run]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def with_fewest_streams(rows: Iterable[Row]) -> list[Row]:
    setups = grouped(rows, lambda row: (row.model, row.platform, row.kind, row.conditions))
    return [min(own, key=lambda row: row.streams) for own in setups.values()]


def estimated_run(summary: Summary, streams: int, frames: int = 0, detections: int = 0) -> Run | None:
    """The DPU alone. Streams that ask more of the cores than they can give wait for one."""
    if (speed := summary.frame_speed(detections / frames if frames else None)) is None:
        return None
    fps = min(1000 * streams / speed.estimated_latency_ms, speed.estimated_fps)
    latency = Timing.of([1000 * streams / fps], "estimated")
    return Run(
        streams=streams,
        workers=streams,
        batch=1,
        threads_per_worker=1,
        frames=frames,
        kind="estimated",
        fps=round(fps, 2),
        latency=latency,
        phases={"inference": latency},
        latencies_ms=(),
        detections=detections,
    )


def describe_all(rows: Iterable[Row]) -> dict[Conditions, str]:
    """A title for each set of conditions. Two sets that differ never get the same one."""
    first = {key: own[0] for key, own in grouped(rows, lambda row: row.conditions).items()}
    cuts = {(row.thresholds.nms, row.thresholds.limit) for row in first.values() if row.thresholds}
    namesakes = grouped((row for row in first.values() if row.data), lambda row: row.data and row.data.name)
    titles = {}
    for key, row in first.items():
        if not (row.data and row.thresholds):
            titles[key] = f"{size_text(row.size)} · builds with no result"
            continue
        others = [own.conditions for own in namesakes[row.data.name]]
        facts = [f"{row.data.images:,} image{'s' * (row.data.images != 1)}"]
        if len({own.data for own in others}) > 1:
            labels = f"labels {row.data.labels_digest[:6]}" if row.data.labels_digest else "no labels"
            facts += [f"content {row.data.digest[:6]}", labels]
        parts = [size_text(row.size), f"confidence {row.thresholds.confidence:g}"]
        if len(cuts) > 1:
            parts.append(f"NMS {row.thresholds.nms:g}, best {row.thresholds.limit}")
        if len({own.metric for own in others}) > 1:
            parts.append(metric_title(key.metric) if key.metric else "not scored")
        titles[key] = " · ".join([*parts, f"{row.data.name} ({', '.join(facts)})"])
    return titles
