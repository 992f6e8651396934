"""Limits on a check: fixed ones, and those that an earlier result sets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dpuflow.boards import Board
from dpuflow.build.checking.outcome import Check
from dpuflow.build.summary import HostLayer, Speed, Summary
from dpuflow.errors import CheckFailed, InputError
from dpuflow.settings import check_size, read_json, validated

_MOST_BASELINE_BYTES = 2**28


class Figures(BaseModel):
    """What is compared of a stored summary."""

    dpu_subgraphs: int
    host_layers: tuple[HostLayer, ...] = ()


class EarlierStage(BaseModel):
    name: str
    summary: Figures


class Earlier(Figures):
    version: Literal[1]
    model: str
    board: str
    latency_ms: float | None
    stages: tuple[EarlierStage, ...] = ()


Baseline = Mapping[tuple[Path, str], Earlier]


@dataclass(frozen=True)
class Budgets:
    max_latency_ms: float | None = None
    max_subgraphs: int | None = None
    baseline: str | Path | None = None
    """A file that `check -o` wrote."""
    max_slowdown_percent: float = 1.0


def read_baseline(path: Path) -> Baseline:
    check_size(path, _MOST_BASELINE_BYTES)
    entries = read_json(path)
    if not isinstance(entries, list):
        raise InputError(f"{path}: is not a result of `dpuflow check`")
    checks = (validated(entry, Earlier, path) for entry in entries)
    return {(Path(check.model), check.board): check for check in checks}


def judged(check: Check, budgets: Budgets, baseline: Baseline | None) -> Check:
    summary = check.summary
    if summary is None:
        return check
    if not isinstance(check.board, Board):
        return check if budgets == Budgets() else replace(check, notes=("has no DPU, so no budget applies",))
    earlier = baseline.get((Path(check.model), check.board.name)) if baseline else None
    if earlier and earlier.dpu_subgraphs:
        check = replace(check, earlier_latency_ms=earlier.latency_ms)
    elif baseline is not None:
        check, earlier = replace(check, notes=("has no figures in the baseline to compare with",)), None
    breaches = [
        *_too_slow(summary.frame_speed(), check.earlier_latency_ms, budgets),
        *_too_split(summary, earlier, budgets),
    ]
    stored = {stage.name: stage.summary for stage in earlier.stages} if earlier else {}
    for stage in summary.stages:
        own = _too_split(stage.summary, stored.get(stage.name), budgets)
        breaches += (f"in the stage '{stage.name}', {breach}" for breach in own)
    if not breaches:
        return check
    return replace(check, error=CheckFailed(f"{check.model} for {check.board.name}: {'; '.join(breaches)}"))


def _too_slow(speed: Speed | None, before: float | None, budgets: Budgets) -> Iterator[str]:
    most, percent = budgets.max_latency_ms, budgets.max_slowdown_percent
    if speed is None:
        if most is not None:
            yield "ISA0 code has no latency estimate to hold to --max-latency"
        return
    now = speed.estimated_latency_ms
    if most is not None and not now <= most:
        costliest = "".join(f", and '{layer.layer}' costs most" for layer in speed.layers[:1])
        yield f"the estimated latency is {now:g} ms, over --max-latency {most:g}{costliest}"
    if before is not None and not now <= before * (1 + percent / 100):
        yield f"the estimated latency grew from {before:g} to {now:g} ms, more than {percent:g}%"


def _too_split(summary: Summary, earlier: Figures | None, budgets: Budgets) -> Iterator[str]:
    subgraphs, most, on_host = summary.dpu_subgraphs, budgets.max_subgraphs, summary.host_layers
    if most is not None and subgraphs > most:
        cause = "".join(f", and {_worded(layer)}" for layer in on_host[:1])
        yield f"it has {subgraphs} DPU subgraphs, over --max-subgraphs {most}{cause}"
    if earlier and subgraphs > earlier.dpu_subgraphs:
        yield f"the DPU subgraphs grew from {earlier.dpu_subgraphs} to {subgraphs}"
    # Counted, since an export renames its layers at any change.
    if earlier and len(on_host) > len(earlier.host_layers):
        added = next((own for own in on_host if own not in earlier.host_layers), on_host[0])
        yield f"the host layers grew from {len(earlier.host_layers)} to {len(on_host)}, and {_worded(added)}"


def _worded(host: HostLayer) -> str:
    return f"'{host.layer}' is on the host ({host.reason.rstrip('.')})"
