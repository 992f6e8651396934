"""study.json: the cells of a study, and what became of each. `study` writes it and `report` reads it."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator

from dpuflow.results import Record
from dpuflow.settings import read_versioned, validated

FILE = "study.json"
FORMAT = "dpuflow-study"
VERSION = 1


def _inside(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} leads out of the study's folder")
    return path


Inside = Annotated[str, AfterValidator(_inside)]


class CellRecord(Record):
    model: str
    board: str
    on: str | None
    precision: str
    size: tuple[int, int] | None
    """None if it is the model's own, and the model could not be read."""
    confidence: float
    streams: int
    status: Literal["done", "failed", "unfinished"] = "unfinished"
    cause: str | None = None
    build: Inside | None = None
    samples: Inside | None = None
    result: Inside | None = None


class StudyRecord(Record):
    format: Literal["dpuflow-study"] = "dpuflow-study"
    version: Literal[1] = 1
    name: str
    cells: tuple[CellRecord, ...]


def read_study_record(path: Path) -> StudyRecord:
    document = read_versioned(path, FORMAT, VERSION, "the record of a dpuflow study")
    return validated(document, StudyRecord, path)
