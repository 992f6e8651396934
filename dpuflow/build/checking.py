"""`check`: does a model compile for a board? It needs no weights, images or network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dpuflow.boards import Board, choose_dpu
from dpuflow.build.compilers import choose_compiler
from dpuflow.build.describe import count_macs, count_parameters, describe
from dpuflow.build.flow import Lowered, Source, lower, simplified, verified
from dpuflow.build.summary import Summary
from dpuflow.dpu.target import Target
from dpuflow.errors import DpuflowError
from dpuflow.model import Model
from dpuflow.plan import check_model
from dpuflow.progress import Progress, silent
from dpuflow.quantizer import quantize_roughly
from dpuflow.recipes import Recipe, load_model


@dataclass(frozen=True)
class Check:
    """One model on one board. It has a summary if it passed, and an error if it did not."""

    model: str
    board: Board
    parameters: int | None = None
    macs: int | None = None
    summary: Summary | None = None
    error: DpuflowError | None = None

    @property
    def ok(self) -> bool:
        return self.error is None


def check_models(
    models: Sequence[str | Path | Recipe | Model],
    boards: Sequence[str | Path | Board] = (),
    *,
    target: str | Path | None = None,
    size: tuple[int, int] | None = None,
    progress: Progress = silent,
) -> list[Check]:
    """Takes the arguments of `dpuflow check`. A model that fails is recorded, and the others go on."""
    devices = [choose_dpu(board, target) for board in boards] or [choose_dpu(None, target)]
    return [check for model in models for check in _check(model, devices, size, progress)]


def _check(
    model: str | Path | Recipe | Model, boards: list[Board], size: tuple[int, int] | None, progress: Progress
) -> Iterator[Check]:
    name = (
        model.graph.name
        if isinstance(model, Model)
        else model.name
        if isinstance(model, Recipe)
        else str(model)
    )

    def report(task: str, done: int, total: int) -> None:
        progress(f"{name}: {task}", done, total)

    try:
        loaded = load_model(model, size=size, stand_in_weights=True, progress=report)
        if loaded.preprocessing and loaded.head:
            check_model(loaded)
        source = simplified(loaded, report)
    except DpuflowError as error:
        yield from (Check(name, board, error=_kept(error)) for board in boards)
        return
    targets = dict.fromkeys(board.target for board in boards)
    outcomes = {target: _compile(source, target, report) for target in targets}
    for board in boards:
        check, outcome = (
            Check(name, board, count_parameters(loaded), count_macs(loaded.graph)),
            outcomes[board.target],
        )
        if isinstance(outcome, Lowered):
            yield replace(check, summary=describe(source, outcome, board))
        else:
            yield replace(check, error=outcome)


def _compile(source: Source, target: Target, progress: Progress) -> Lowered | DpuflowError:
    try:
        compiler = choose_compiler("native", target)
        quantize = partial(quantize_roughly, target=target, head=source.model.head)
        lowered = lower(source, target, quantize, compiler, progress)
        verified(lowered.compiled, progress)
    except DpuflowError as error:
        return _kept(error)
    return lowered


def _kept(error: DpuflowError) -> DpuflowError:
    """A copy without the traceback, which would keep the model's weights alive."""
    return type(error)(str(error))
