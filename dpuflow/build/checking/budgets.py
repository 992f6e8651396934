"""Limits on a check: fixed ones, and those that an earlier result sets."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dpuflow.boards import Board
from dpuflow.build.checking.outcome import Check
from dpuflow.build.summary import HostLayer, Speed, Summary
from dpuflow.errors import CheckFailed, InputError
from dpuflow.settings import read_text, validated


class Figures(BaseModel):
    """What is compared of a stored summary."""

    dpu_subgraphs: int
    host_layers: tuple[HostLayer, ...] = ()
    speed: Speed | None = None


class EarlierStage(BaseModel):
    name: str
    summary: Figures


class Earlier(Figures):
    version: Literal[1]
    model: str
    board: str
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
    try:
        entries = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from error
    if not isinstance(entries, list):
        raise InputError(f"{path}: is not a result of `dpuflow check`")
    checks = (validated(entry, Earlier, path) for entry in entries)
    return {(Path(check.model), check.board): check for check in checks}


def judged(check: Check, budgets: Budgets, baseline: Baseline | None) -> Check:
    if check.summary is None:
        return check
    if not isinstance(check.board, Board):
        return check if budgets == Budgets() else replace(check, notes=("has no DPU, so no budget applies",))
    breaches = list(_over_budget(check.summary, budgets))
    earlier = baseline.get((Path(check.model), check.board.name)) if baseline else None
    if earlier and earlier.dpu_subgraphs:
        breaches += _regressions(check.summary, earlier, budgets.max_slowdown_percent)
        check = replace(
            check, earlier_latency_ms=earlier.speed.estimated_latency_ms if earlier.speed else None
        )
    elif baseline is not None:
        check = replace(check, notes=("has no figures in the baseline to compare with",))
    stored = {stage.name: stage.summary for stage in earlier.stages} if earlier else {}
    for stage in check.summary.stages if check.summary else ():
        own = list(_over_budget(stage.summary, budgets))
        if stage.name in stored:
            own += _regressions(stage.summary, stored[stage.name], budgets.max_slowdown_percent)
        breaches += (f"in the stage '{stage.name}', {breach}" for breach in own)
    if not breaches:
        return check
    return replace(check, error=CheckFailed(f"{check.model} for {check.board.name}: {'; '.join(breaches)}"))


def _over_budget(summary: Summary, budgets: Budgets) -> Iterator[str]:
    speed, most_ms, most_subgraphs = summary.speed, budgets.max_latency_ms, budgets.max_subgraphs
    if most_ms is not None and speed is None:
        yield "ISA0 code has no latency estimate to hold to --max-latency"
    if most_ms is not None and speed and not speed.estimated_latency_ms <= most_ms:
        costliest = "".join(f", and '{layer.layer}' costs most" for layer in speed.layers[:1])
        latency = speed.estimated_latency_ms
        yield f"the estimated latency is {latency:g} ms, over --max-latency {most_ms:g}{costliest}"
    if most_subgraphs is not None and summary.dpu_subgraphs > most_subgraphs:
        cause = "".join(f", and {_worded(layer)}" for layer in summary.host_layers[:1])
        yield f"it has {summary.dpu_subgraphs} DPU subgraphs, over --max-subgraphs {most_subgraphs}{cause}"


def _regressions(summary: Summary, earlier: Figures, percent: float) -> Iterator[str]:
    if summary.speed and earlier.speed:
        now, before = summary.speed.estimated_latency_ms, earlier.speed.estimated_latency_ms
        if not now <= before * (1 + percent / 100):
            yield f"the estimated latency grew from {before:g} to {now:g} ms, more than {percent:g}%"
    if summary.dpu_subgraphs > earlier.dpu_subgraphs:
        yield f"the DPU subgraphs grew from {earlier.dpu_subgraphs} to {summary.dpu_subgraphs}"
    # Counted, since an export renames its layers at any change.
    if len(summary.host_layers) > len(earlier.host_layers):
        added = next(
            (own for own in summary.host_layers if own not in earlier.host_layers), summary.host_layers[0]
        )
        growth = f"from {len(earlier.host_layers)} to {len(summary.host_layers)}"
        yield f"the host layers grew {growth}, and {_worded(added)}"


def _worded(host: HostLayer) -> str:
    return f"'{host.layer}' is on the host ({host.reason.rstrip('.')})"
