"""study.json: the cells of a study, and what became of each. `study` writes it and `report` reads it."""

import json
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator

from dpuflow.errors import InputError
from dpuflow.results import Record
from dpuflow.settings import read_text, validated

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
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path}: is not the record of a dpuflow study")
    if document.get("version") != VERSION:
        raise InputError(
            f"{path}: has format version {document.get('version')}, and this dpuflow reads {VERSION}"
        )
    return validated(document, StudyRecord, path)
