"""One pass over the images: what the board reported, and the figures that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from dpuflow.build.summary import Speed, StageSummary
from dpuflow.deployment import messages
from dpuflow.results import PHASES, Health, Kind, Power, Run, Timing

IDLE_SECONDS = 1.25
_SETTLING_SECONDS = 0.25
"""Of the idle time. A sensor's average still holds the loading of the model then."""


@dataclass
class Pass:
    streams: int
    workers: int
    batch: int
    threads: int
    started: messages.Started | None = None
    frames: dict[int, messages.Frame] = field(default_factory=dict)
    samples: list[messages.Samples] = field(default_factory=list)

    def run(self, kind: Kind, facts: messages.Facts) -> Run | None:
        if not (self.started and self.frames):
            return None
        frames = [self.frames[index] for index in sorted(self.frames)]
        names = dict.fromkeys((*PHASES, *frames[0].seconds))
        phases = {phase: 1000 * np.array([own.seconds.get(phase, 0) for own in frames]) for phase in names}
        latencies = np.sum([phases[phase] for phase in PHASES if phase != "decode"], axis=0)
        seconds = max(max(own.end for own in frames) - self.started.time, 1e-9)
        return Run(
            streams=self.streams,
            workers=self.workers,
            batch=self.batch,
            threads_per_worker=self.threads,
            frames=len(frames),
            kind=kind,
            fps=_rounded(len(frames) / seconds),
            latency=Timing.of(latencies, kind),
            phases={phase: Timing.of(own, kind) for phase, own in phases.items()},
            latencies_ms=tuple(latencies.round(4).tolist()),
            detections=sum(own.detections for own in frames),
            power=self._power(self.started, seconds, kind, facts),
            health=self._health(self.started),
        )

    def _power(
        self, started: messages.Started, seconds: float, kind: Kind, facts: messages.Facts
    ) -> Power | None:
        trace = [(time - started.time, watts) for own in self.samples for time, watts in own.watts]
        idle_end = started.idle_end - started.time
        idle_start = idle_end - IDLE_SECONDS + _SETTLING_SECONDS
        idle = _mean_watts([watts for time, watts in trace if idle_start <= time <= idle_end])
        loaded = _mean_watts([watts for time, watts in trace if 0 <= time <= seconds])
        if loaded is None:
            return None
        fps = len(self.frames) / seconds
        return Power(
            kind=kind,
            scope=facts.scope,
            rails=facts.rails,
            unreadable_rails=facts.unreadable_rails,
            idle_watts=idle,
            watts=loaded,
            joules_per_frame=_rounded(loaded / fps),
            fps_per_watt=_rounded(fps / loaded),
            trace=tuple((round(t, 3), round(watts, 4)) for t, watts in trace if idle_start <= t <= seconds),
        )

    def _health(self, started: messages.Started) -> Health:
        during = [own for own in self.samples if own.time >= started.time]
        capped = [own.capped for own in during if own.capped is not None]
        events = {own.throttle_events for own in self.samples} - {None}
        return Health(
            throttled=any(capped) or len(events) > 1 if capped or events else None,
            lowest_cpu_mhz=min((own.cpu_mhz for own in during if own.cpu_mhz), default=None),
            hottest_celsius=max((own.celsius for own in during if own.celsius), default=None),
        )


def _mean_watts(samples: list[float]) -> float | None:
    """A sensor that reads zero is not wired."""
    return _rounded(fmean(samples)) if samples and fmean(samples) > 1e-6 else None


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def estimated_run(
    one: Pass, alone: Run, speed: Speed, streams: int, stages: Sequence[StageSummary] = ()
) -> Run:
    """`alone` is the run of the pass `one`. The DPU's estimated time takes the place of the exact engine's.

    Streams that ask more of the cores than they can give wait for one, which counts as inference.
    """
    around = sum(alone.phases[phase].mean for phase in PHASES if phase != "inference")
    fps = min(1000 * streams / (speed.estimated_latency_ms + around), speed.estimated_fps)
    inference = 1000 * streams / fps - around
    exact = [1000 * one.frames[index].seconds["inference"] for index in sorted(one.frames)]
    latencies = np.array(alone.latencies_ms) - exact + inference
    on_dpu = {"inference": inference} | {
        f"{own.name}/inference": own.runs(alone.detections / alone.frames) * each.estimated_latency_ms
        for own in stages
        if (each := own.summary.speed)
    }
    update = {
        "streams": streams,
        "workers": streams,
        "kind": "estimated",
        "fps": _rounded(fps),
        "latency": Timing.of(latencies, "estimated"),
        "phases": alone.phases | {phase: Timing.of([ms], "estimated") for phase, ms in on_dpu.items()},
        "latencies_ms": tuple(latencies.round(4).tolist()),
        "power": None,
        "health": Health(),
    }
    return alone.model_copy(update=update)
