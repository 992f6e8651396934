"""The columns of the report, and their CSV and Markdown forms."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dpuflow.report.rows import (
    DPU_ONLY,
    SCOPES,
    Row,
    describe_all,
    grouped,
    metric_title,
    size_text,
    with_fewest_streams,
)
from dpuflow.report.sources import Material
from dpuflow.report.study_record import CellRecord
from dpuflow.results import Kind

CSV_START = "model,board,precision,size,confidence,streams,status,"
MARKDOWN_START = "<!-- dpuflow report -->"
MARKS: dict[Kind, str] = {"measured": "", "simulated": "†", "estimated": "≈"}

_CELL_START = re.compile(r'(?:^|[;\t\r\n])[\s"]*+(?P<formula>[=+\-@\uff1d\uff0b\uff0d\uff20])?')
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")

Value = str | float | None


class Entry(NamedTuple):
    value: Value
    kind: Kind | None = None
    """None for what is no figure."""
    digits: int | None = None

    @property
    def text(self) -> str:
        if self.value is None or isinstance(self.value, str):
            return self.value or ""
        digits = self.digits if self.digits is not None else 2 if self.value < 10 else int(self.value < 1000)
        number, mark = f"{self.value:z,.{digits}f}", MARKS[self.kind or "measured"]
        return mark + number if self.kind == "estimated" else number + mark


class Column(NamedTuple):
    title: str
    unit: str
    entries: list[Entry]

    @property
    def is_text(self) -> bool:
        return any(isinstance(entry.value, str) for entry in self.entries)


def figures(row: Row) -> dict[str, Entry]:
    """Every number of a row but its scores, under its name in the CSV file."""
    if (run := row.run) is None:
        return {}
    # An estimate of the DPU alone is one number, with no spread and no worst frame.
    statistics = ("mean",) if row.covers == DPU_ONLY else ("mean", "min", "median", "p99", "max")
    found = {"fps": Entry(run.fps, run.kind), "latency_covers": Entry(row.covers)}
    found |= {f"latency_{own}_ms": Entry(getattr(run.latency, own), run.latency.kind) for own in statistics}
    for phase, timing in run.phases.items():
        found[f"{phase}_mean_ms"] = Entry(timing.mean, timing.kind)
        if timing.kind != "estimated":
            found[f"{phase}_max_ms"] = Entry(timing.max, timing.kind)
    if run.frames:
        found["detections"] = Entry(run.detections, row.accuracy.kind if row.accuracy else run.kind, 0)
    if power := run.power:
        above_idle = round(power.watts - power.idle_watts, 4) if power.idle_watts else None
        numbers = {"watts": power.watts, "idle_watts": power.idle_watts, "watts_above_idle": above_idle}
        numbers |= {"joules_per_frame": power.joules_per_frame, "fps_per_watt": power.fps_per_watt}
        found |= {name: Entry(value, power.kind) for name, value in numbers.items()}
        found["power_scope"] = Entry(power_scope(row))
    return found


def power_scope(row: Row) -> str:
    if row.power is None:
        return ""
    return SCOPES[row.power.scope] + (", rails missing" if row.power.unreadable_rails else "")


_SHOWN = {
    "latency_mean_ms": ("Latency", "mean, ms"),
    "latency_max_ms": ("Latency", "worst, ms"),
    "fps": ("FPS", ""),
    "latency_covers": ("Times cover", ""),
    "watts": ("Power", "W"),
    "watts_above_idle": ("Above idle", "W"),
    "fps_per_watt": ("FPS/W", ""),
    "power_scope": ("Power scope", ""),
}


def columns(rows: Sequence[Row], scores: int = 2) -> list[Column]:
    """For rows under the same conditions. A column with nothing in it is left out."""

    def column(title: str, entry: Callable[[Row], Entry], unit: str = "") -> Column:
        return Column(title, unit, [entry(row) for row in rows])

    def score(key: str) -> Column:
        accuracies = [row.accuracy for row in rows]
        entries = [Entry(own.scores.get(key), own.kind, 1) if own else Entry(None) for own in accuracies]
        return Column(metric_title(key), "%", entries)

    keys = [key for row in rows if row.accuracy for key in (row.accuracy.metric, *row.accuracy.scores)]
    numbers = [figures(row) for row in rows]
    made = [
        column("Model", lambda row: Entry(row.model)),
        column("Board", lambda row: Entry(row.board)),
        column("Precision", lambda row: Entry(row.precision.upper())),
        column("Streams", lambda row: Entry(row.streams or None, digits=0)),
        *map(score, list(dict.fromkeys(keys))[:scores]),
        *(Column(*titles, [own.get(key, Entry(None)) for own in numbers]) for key, titles in _SHOWN.items()),
        column("Remark", lambda row: Entry(remark(row) or None)),
    ]
    return [own for own in made if any(entry.value is not None for entry in own.entries)]


def remark(row: Row) -> str:
    if row.problem:
        return "partial"
    if row.run is None:
        return "no speed"
    return "throttled" if row.run.health.throttled else ""


def as_csv(material: Material) -> str:
    records = [*map(_record, material.rows), *map(_missing_record, material.missing)]
    names = [*CSV_START.split(",")[:-1], *(name for record in records for name in record), "cause"]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(names)))
    writer.writerow({name: _inert(name) for name in names})
    writer.writerows({name: _inert(value) for name, value in record.items()} for record in records)
    return text.getvalue()


def _record(row: Row) -> dict[str, Value]:
    data, cuts, accuracy, run = row.data, row.thresholds, row.accuracy, row.run
    record: dict[str, Value] = {
        "model": row.model,
        "board": row.board,
        "precision": row.precision,
        "size": size_text(row.size),
        "confidence": cuts.confidence if cuts else None,
        "streams": run.streams if run else None,
        "status": "partial" if row.problem else "done",
        "built_for": row.built_for,
        "machine": row.system.model if row.system else None,
        "data": data.name if data else None,
        "images": data.images if data else None,
        "data_digest": data.digest if data else None,
        "labels_digest": data.labels_digest if data else None,
        "nms": cuts.nms if cuts else None,
        "max_detections": cuts.limit if cuts else None,
        "accuracy_kind": accuracy.kind if accuracy else None,
        "metric": accuracy.metric if accuracy else None,
        "speed_kind": run.kind if run else None,
        "power_kind": row.power.kind if row.power else None,
        "throttled": None if run is None or run.health.throttled is None else int(run.health.throttled),
    }
    record |= {f"score_{key}": value for key, value in accuracy.scores.items()} if accuracy else {}
    record |= {name: entry.value for name, entry in figures(row).items()}
    phases = run.phases if run else {}
    record |= {f"{phase}_kind": phases[phase].kind for phase in phases}
    return record | ({"cause": row.problem} if row.problem else {})


def _missing_record(cell: CellRecord) -> dict[str, Value]:
    shown = {"model", "board", "precision", "confidence", "streams", "status", "cause"}
    return cell.model_dump(include=shown) | {"size": size_text(cell.size)}


def _inert(value: Value) -> Value:
    """A spreadsheet runs a cell that starts like a formula. Some also start a cell at a semicolon or tab."""
    if not isinstance(value, str):
        return value
    return _CELL_START.sub(_guarded, _CONTROL.sub(" ", value))


def _guarded(start: re.Match[str]) -> str:
    return f"{start[0][:-1]}'{start['formula']}" if start["formula"] else start[0]


def as_markdown(material: Material) -> str:
    """Each model on each platform with its fewest streams."""
    lines, titles = [MARKDOWN_START, ""], describe_all(material.rows)
    for conditions, rows in grouped(with_fewest_streams(material.rows), lambda row: row.conditions).items():
        shown = columns(rows, scores=1)
        table = [
            [_plain(f"{own.title} ({own.unit})" if own.unit else own.title) for own in shown],
            [":--" if own.is_text else "--:" for own in shown],
            *zip(*(map(_marked, own.entries) for own in shown), strict=True),
        ]
        lines += [f"**{_plain(titles[conditions])}**", "", *(f"| {' | '.join(own)} |" for own in table), ""]
    lines.append("Plain figures are measured, † marks simulated ones, and *≈ italics* are estimated.")
    if material.missing:
        lines += ["", f"Cells with no complete result: {len(material.missing)}."]
    return "\n".join(lines) + "\n"


def _marked(entry: Entry) -> str:
    if isinstance(entry.value, str):
        return _plain(entry.text)
    return f"*{entry.text}*" if entry.text and entry.kind == "estimated" else entry.text


def _plain(text: str) -> str:
    """Also breaks what GitHub would make a link, a mention or an emoji of."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$@:]|(?<=www)\.", r"\\\g<0>", " ".join(_CONTROL.sub(" ", text).split()))
