"""The steps of one cell. Cells share every step that they have in common."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from dpuflow.build import Build
from dpuflow.deployment import Incomplete
from dpuflow.deployment.access import LOCAL
from dpuflow.errors import DpuflowError
from dpuflow.report.samples import has_samples
from dpuflow.report.study_record import CellRecord
from dpuflow.results import Result
from dpuflow.study.artefacts import Artefacts, Calibration
from dpuflow.study.digests import Digests
from dpuflow.study.format import Data
from dpuflow.study.jobs import Scored
from dpuflow.study.lab import Lab
from dpuflow.study.matrix import Cell
from dpuflow.study.outcomes import Outcomes, Pictures, estimated_result
from dpuflow.study.scheduling import Lane, Scheduler, Steps
from dpuflow.study.store import Store, save, saved
from dpuflow.study.workers import Workers

_IMPORTING = Lane("importing")
"""One at a time, since importing a user's PyTorch module changes sys.path."""
_FILES = Lane("files", 2)


class Cells:
    def __init__(self, cells: list[Cell], store: Store, digests: Digests, workers: Workers, lab: Lab) -> None:
        self.records: dict[Cell, CellRecord] = {cell: cell.record() for cell in cells}
        self.scheduler = Scheduler()
        self._started: dict[str, set[Future]] = {"builds": set(), "evaluations": set(), "benchmarks": set()}
        self._ended: dict[str, set[Future]] = {kind: set() for kind in self._started}
        self._store, self._lab, self._finished = store, lab, 0
        self._artefacts = Artefacts(store, digests, workers, lab.show)
        self._outcomes = Outcomes(store, digests, workers)
        self._workers = Lane("workers", workers.slots)

    @property
    def work(self) -> dict[str, int]:
        """What this run started, as against what it found done."""
        return {kind: len(started) for kind, started in self._started.items()}

    def run(self) -> None:
        self._lab.show("Cells", 0, len(self.records))
        self.scheduler.run(map(self._follow, list(self.records)))

    def _follow(self, cell: Cell) -> Steps:
        try:
            yield from self._steps(cell)
        except DpuflowError as error:
            self._note(cell, status="failed", cause=str(error))
        except Exception as error:  # a fault of ours in one cell must not cost the others their hours
            self._note(cell, status="failed", cause=f"{type(error).__name__}: {error}")
        self._finished += 1
        self._lab.show("Cells", self._finished, len(self.records))

    def _note(self, cell: Cell, **facts: Any) -> None:
        stored = {
            key: self._store.relative(own) if isinstance(own, Path) else own for key, own in facts.items()
        }
        self.records[cell] = self.records[cell].model_copy(update=stored)

    def _start(
        self, kind: str, path: Path, lane: Lane, work: Callable[..., object], *arguments: object
    ) -> Future:
        future = self.scheduler.once((kind, path), lane, work, path, *arguments)
        if future not in self._started[kind]:
            self._started[kind].add(future)
            future.add_done_callback(self._ended[kind].add)
            future.add_done_callback(lambda _: self._show(kind))
            self._show(kind)
        return future

    def _show(self, kind: str) -> None:
        self._lab.show(kind.capitalize(), len(self._ended[kind]), len(self._started[kind]))

    def _steps(self, cell: Cell) -> Steps:
        once, outcomes, data = self.scheduler.once, self._outcomes, cell.subject.data
        if data.generated:
            made = yield once(("generated", data.generated), _FILES, self._store.generated, data.generated)
            data = made.model_copy(update={"calib": data.calib or made.calib})
        build = yield from self._build(cell, data)
        self._note(cell, build=build.folder, size=build.manifest.size)
        pictures = yield once(("pictures", cell.subject), _FILES, outcomes.pictures, build, data)
        samples = outcomes.samples_file(cell, build, pictures)
        drawn = has_samples(build) and once(samples, self._workers, outcomes.draw, samples, build, pictures)
        file = outcomes.result_file(cell, build, pictures, self._lab.setup(cell.platform))
        if not saved(file, Result):
            if cell.platform.machine:
                yield from self._measure(file, cell, build, data)
            else:
                yield from self._estimate(file, cell, build, pictures)
        self._note(cell, status="done", result=file)
        if drawn:
            with suppress(DpuflowError):  # the result stands without its pictures
                yield drawn
                self._note(cell, samples=samples)

    def _build(self, cell: Cell, data: Data) -> Generator[Future, Any, Build]:
        once, artefacts, subject = self.scheduler.once, self._artefacts, cell.subject
        loaded = yield once(("model", subject, cell.size), _IMPORTING, artefacts.load, subject, cell.size)
        images = Calibration()
        if cell.precision == "int8":
            images = yield once(
                ("calibration", subject), _FILES, artefacts.calibration, subject, loaded, data.calib
            )
        shared = artefacts.folder(cell, loaded, images)
        made = yield once(("found", shared), _FILES, artefacts.find, shared)
        if made is None:
            made = yield self._start("builds", shared, self._workers, artefacts.build, cell, loaded, images)
        own = artefacts.own_folder(shared, cell.platform)
        return (yield once(own, _FILES, artefacts.for_board, made, cell.platform))

    def _estimate(self, file: Path, cell: Cell, build: Build, pictures: Pictures) -> Steps:
        scores = self._outcomes.scores_file(cell, build, pictures)
        scored = saved(scores, Scored)
        if pictures.dataset and not scored:
            work = self._outcomes.score
            scored = yield self._start(
                "evaluations", scores, self._workers, work, cell, build, pictures.dataset
            )
        save(file, estimated_result(cell, build, pictures, scored))

    def _measure(self, file: Path, cell: Cell, build: Build, data: Data) -> Steps:
        if cell.platform.machine == LOCAL:
            yield self.scheduler.quiet
        lane = Lane(str(cell.platform.machine), is_board=True)
        try:
            yield self._start("benchmarks", file, lane, self._bench, cell, build, data)
        except Incomplete as error:
            if error.result.runs:
                save(partial := file.with_suffix(".partial"), error.result)
                self._note(cell, result=partial)
            raise

    def _bench(self, file: Path, cell: Cell, build: Build, data: Data) -> None:
        save(file, self._lab.measure(cell, build, data))
        file.with_suffix(".partial").unlink(missing_ok=True)
