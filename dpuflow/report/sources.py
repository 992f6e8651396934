"""Reads what a report is made from: result files, builds and studies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from dpuflow.build import Build, open_build
from dpuflow.build.manifest import MANIFEST, Manifest
from dpuflow.errors import InputError
from dpuflow.evaluation.dataset import Picture
from dpuflow.folders import sha256_of
from dpuflow.images import find_images
from dpuflow.report import study_record
from dpuflow.report.rows import Row, estimated_run, grouped
from dpuflow.report.samples import SamplePictures, draw_samples, has_samples
from dpuflow.report.study_record import CellRecord, read_study_record
from dpuflow.results import Result, read_result
from dpuflow.settings import read_text

Source = str | Path | Result | Build


class BuildEntry(NamedTuple):
    model: str
    board: str
    manifest: Manifest
    samples: SamplePictures | None


@dataclass
class Material:
    name: str = ""
    rows: list[Row] = field(default_factory=list)
    missing: list[CellRecord] = field(default_factory=list)
    """The cells of a study that failed or have not run."""
    builds: list[BuildEntry] = field(default_factory=list)


def gather(sources: Sequence[Source], images: Path | None) -> Material:
    if not sources:
        raise InputError("a report needs at least one result, build or study")
    material, results, builds = Material(), list[Result](), list[Build]()
    named = (Path(own).resolve() if isinstance(own, str | Path) else id(own) for own in sources)
    for source in dict(zip(named, sources, strict=True)).values():
        if isinstance(source, Result):
            results.append(source)
        elif isinstance(source, Build):
            builds.append(source)
        elif (path := Path(source)).is_dir() and (path / study_record.FILE).is_file():
            _add_study(material, path)
        elif path.name == study_record.FILE:
            _add_study(material, path.parent)
        elif path.name == MANIFEST or (path / MANIFEST).exists():
            builds.append(open_build(path if path.is_dir() else path.parent))
        else:
            results += [read_result(file) for file in _result_files(path)]
    material.rows += _rows_by_host(results)
    _add_builds(material, builds, {result.build_digest for result in results}, images)
    material.rows = _numbered(material.rows)
    return material


def _result_files(path: Path) -> list[Path]:
    files = sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: is neither a build nor a study, and holds no result files")
    return files


def _rows(result: Result, model: str, board: str) -> list[Row]:
    problem = result.problem.message if result.problem else None
    row = Row(model, board, result.precision, result.size, result.data, result.thresholds)
    row = replace(row, accuracy=result.accuracy, system=result.system, problem=problem, notes=result.notes)
    return [replace(row, run=run) for run in result.runs] or [row]


def _rows_by_host(results: list[Result]) -> list[Row]:
    """A profile that ran on several machines is several platforms."""
    boards = grouped(results, lambda result: result.board)
    shared = {board for board, own in boards.items() if len({result.system.host for result in own}) > 1}
    return [
        row
        for own in results
        for row in _rows(own, own.model, own.board + f" on {own.system.host}" * (own.board in shared))
    ]


def _numbered(rows: list[Row]) -> list[Row]:
    """Tells repeated benchmarks apart, so that none hides another."""
    seen, numbered = Counter[object](), []
    for row in sorted(rows, key=lambda row: row.problem is not None):
        seen[key := (row.model, row.platform, row.streams, row.conditions)] += 1
        numbered.append(replace(row, board=f"{row.board} #{seen[key]}") if seen[key] > 1 else row)
    return numbered


def _add_builds(material: Material, builds: list[Build], benchmarked: set[str], images: Path | None) -> None:
    if images and not builds:
        raise InputError("--images gives a build its sample detections, so name a build too")
    pictures = [Picture(path, path.name, []) for path in find_images(images)] if images else []
    for build in builds:
        own = build.manifest
        samples = draw_samples(build, pictures) if pictures and has_samples(build) else None
        material.builds.append(BuildEntry(own.name, own.board.name, own, samples))
        if sha256_of(build.folder / MANIFEST) not in benchmarked:
            run = estimated_run(own.summary, 1)
            material.rows.append(Row(own.name, own.board.name, own.precision, own.size, run=run))


def _add_study(material: Material, folder: Path) -> None:
    record = read_study_record(folder / study_record.FILE)
    material.name = ", ".join(filter(None, (material.name, record.name)))
    material.missing += [cell for cell in record.cells if cell.result is None]
    # A DPU with no estimate gives the same row for every number of streams.
    results = {(cell.model, cell.board, cell.result): None for cell in record.cells}
    for model, board, file in results:
        material.rows += _rows(read_result(folder / file), model, board) if file else []
    for cell in {(cell.model, cell.build): cell for cell in record.cells}.values():
        if cell.build:
            samples = _read_samples(folder / cell.samples) if cell.samples else None
            manifest = open_build(folder / cell.build).manifest
            material.builds.append(BuildEntry(cell.model, manifest.board.name, manifest, samples))


def _read_samples(path: Path) -> SamplePictures:
    try:
        return SamplePictures.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path}: is damaged; delete it and run the study again") from error
