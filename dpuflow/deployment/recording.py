"""Runs the passes of a benchmark, and can give a result from what it has at any moment."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from zlib import crc32

from dpuflow_remote import Prediction
from dpuflow_remote.boxes import Thresholds
from dpuflow_remote.plan import Plan

from dpuflow import results
from dpuflow.build import Build
from dpuflow.build.manifest import MANIFEST
from dpuflow.deployment import messages
from dpuflow.deployment.access import LOCAL
from dpuflow.deployment.data import Images, accuracy_record
from dpuflow.deployment.passes import IDLE_SECONDS, Pass, estimated_run
from dpuflow.deployment.session import CACHE, Session
from dpuflow.errors import InputError
from dpuflow.evaluation.dataset import Dataset
from dpuflow.evaluation.tasks import condensed, score
from dpuflow.folders import sha256_of
from dpuflow.images import read_image


class Recording:
    def __init__(
        self,
        build: Build,
        plan: Plan,
        host: str,
        images: Images,
        streams: Sequence[int],
        thresholds: Thresholds,
    ) -> None:
        self._build, self._plan, self._host, self._images = build, plan, host, images
        self._streams, self._thresholds = streams, thresholds
        engines = [step["engine"] for step in plan.network if step["step"] == "engine"]
        self._engine = "exact" if host == LOCAL and build.manifest.target else next(iter(engines), "dpu")
        self._facts: messages.Facts | None = None
        self._ready: messages.Ready | None = None
        self._passes: list[Pass] = []
        self._memory_mb: float | None = None
        self._predictions: dict[int, tuple[tuple[int, int], Prediction]] = {}
        self.unreadable: set[Path] = set()

    def record(self, session: Session, threads: int | None) -> None:
        self._facts, images = session.facts, self._images
        package = session.install(self._build, self._plan)
        if session.is_local:
            folder, names = "/", [str(path.absolute()) for path in images.paths]
        else:
            names = images.digests
            folder = session.upload(
                "images", f"{CACHE}/images", dict(zip(names, images.paths, strict=True)), False
            )
        session.start_runner(self._build, package)
        for streams in [1] if self._estimates else self._streams:
            workers, batch = (1, streams) if self._engine == "tensorrt" else (streams, 1)
            own = Pass(streams, workers, batch, threads or max(1, session.facts.system.cpu_cores // workers))
            self._ready = session.open_models(self._thresholds, workers, batch, own.threads)
            self._passes.append(own)
            session.agent.on_samples = own.samples.append
            idle = IDLE_SECONDS if session.facts.rails and self._engine != "exact" else 0
            keep = len(self._passes) == 1
            session.agent.send(
                "job", job="measure", images=folder, names=names, idle=idle, keep=keep, cameras=images.cameras
            )
            self._follow(session, own, keep)
            session.agent.on_samples = lambda samples: None

    @property
    def has_frames(self) -> bool:
        return any(own.frames for own in self._passes)

    @property
    def _estimates(self) -> bool:
        return self._engine == "exact" and self._build.manifest.summary.speed is not None

    def _follow(self, session: Session, own: Pass, keep: bool) -> None:
        agent, paths = session.agent, self._images.paths
        own.started, waiting = agent.expect(messages.Started), set(range(len(paths)))
        while waiting:
            session.progress(f"Streams: {own.streams}", len(paths) - len(waiting), len(paths))
            said, payload = agent.receive(messages.Frame, messages.Unreadable)
            if not isinstance(said, messages.Frame | messages.Unreadable) or said.index not in waiting:
                raise agent.nonsense("it reports on an image twice, or on one that it was not given")
            waiting.remove(said.index)
            if isinstance(said, messages.Unreadable):
                self.unreadable.add(paths[said.index])
                continue
            if keep:
                if self._images.dataset:
                    self._images.dataset.pictures[said.index].check_size(said.size)
                found = session.prediction(self._plan, session.arrays(said.arrays, payload), {})
                if len(found.boxes) > self._thresholds.limit:
                    raise agent.nonsense("a frame has more detections than the limit")
                if dataset := self._images.dataset:
                    found = condensed(self._plan, dataset, dataset.pictures[said.index], found)
                self._predictions[said.index] = said.size, found
            own.frames[said.index] = said.model_copy(update={"arrays": []})
        self._memory_mb = agent.expect(messages.Finished).memory_mb

    def scored(self) -> tuple[Dataset, list[tuple[int, int]], list[Prediction]] | None:
        """The labelled images that have a prediction, with their sizes and those predictions."""
        dataset, done = self._images.dataset, sorted(self._predictions)
        if dataset is None:
            return None
        sizes, predictions = [self._predictions[k][0] for k in done], [self._predictions[k][1] for k in done]
        return replace(dataset, pictures=[dataset.pictures[k] for k in done]), sizes, predictions

    def result(self, problem: results.Problem | None, max_performance: bool) -> results.Result:
        manifest, system = self._build.manifest, self._system(max_performance)
        kind: results.Kind = "simulated" if system.virtual or self._engine == "exact" else "measured"
        runs = self._runs(kind)
        return results.Result(
            dpuflow=version("dpuflow"),
            created=datetime.now(UTC).replace(microsecond=0),
            model=manifest.name,
            board=manifest.board.name,
            precision=manifest.precision,
            size=manifest.size,
            engine=self._engine,
            build_digest=sha256_of(self._build.folder / MANIFEST),
            data=self._images.record(self._plan),
            thresholds=results.ThresholdsRecord(**self._thresholds._asdict()),
            system=system,
            runs=runs,
            accuracy=self._accuracy(kind),
            partial=problem is not None,
            problem=problem,
            notes=self._notes(system, runs),
        )

    def _runs(self, kind: results.Kind) -> tuple[results.Run, ...]:
        runs = tuple(run for own in self._passes if self._facts and (run := own.run(kind, self._facts)))
        summary = self._build.manifest.summary
        if runs and self._estimates and (speed := summary.frame_speed(runs[0].detections / runs[0].frames)):
            return tuple(
                estimated_run(self._passes[0], runs[0], speed, own, summary.stages) for own in self._streams
            )
        return runs

    def _accuracy(self, kind: results.Kind) -> results.Accuracy | None:
        if not (scored := self.scored()):
            return None
        dataset, sizes, predictions = scored
        if all(truth.crowd for picture in dataset.pictures for truth in picture.truths):
            return None
        return accuracy_record(self._plan, score(self._plan, dataset, sizes, predictions), len(sizes), kind)

    def _system(self, max_performance: bool) -> results.System:
        facts, ready = self._facts, self._ready
        if facts is None:
            return results.System(host=self._host)
        jetson = dict(facts.jetson)
        known = facts.system.model_dump() | {
            "host": self._host,
            "virtual": facts.system.virtual or bool(ready and ready.simulated),
            "power_mode": jetson.pop("power_mode", None),
            "max_performance": max_performance,
            "kernels": ready and ready.kernels,
            "versions": facts.versions | jetson | (ready.versions if ready else {}),
            "peak_memory_mb": self._memory_mb and round(self._memory_mb, 1),
        }
        return results.System.model_validate(known)

    def _decodes_differently(self) -> bool:
        """libjpeg 9 and libjpeg-turbo give slightly different pixels."""
        started = self._passes[0].started if self._passes else None
        if not (started and started.sample):
            return False
        with suppress(InputError, IndexError):
            return crc32(read_image(self._images.paths[started.sample[0]]).tobytes()) != started.sample[1]
        return True

    def _notes(self, system: results.System, runs: Sequence[results.Run]) -> tuple[str, ...]:
        closed = ", ".join(self._facts.unreadable_rails) if self._facts and self._engine != "exact" else ""
        notes = {
            "This is a virtual board. Its times and its power say nothing of a real one.": system.virtual,
            "The DPU's time is an estimate. The other phases ran on this machine, and take longer on a "
            "board's processor.": self._estimates,
            "There is no estimate for this DPU, so the times are only those of the exact engine.": (
                self._engine == "exact" and not self._estimates
            ),
            f"These power rails could not be read, and are left out: {closed}. They may need --sudo.": closed,
            "The board's OpenCV decodes the images to other pixels than this machine's, so its predictions "
            "differ a little from those of `eval`.": self._decodes_differently(),
            "The board slowed its clocks for heat during the run.": any(run.health.throttled for run in runs),
        }
        labels = self._images.dataset.notes if self._images.dataset else []
        return (*(note for note, holds in notes.items() if holds), *labels)
