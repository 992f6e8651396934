"""A build or a deployed package, ready to predict."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Union

from .boxes import Thresholds
from .engines import open_engine
from .interpreter import Interpreter
from .native import load_kernels
from .plan import load_plan

_DEFAULTS = Thresholds()


class Model(Interpreter):
    """Runs on this machine's accelerator. Make one for each thread.

    `threads` bounds the cores that one call uses; by default it takes them all.
    """

    def __init__(
        self,
        path: Union[str, PathLike],
        confidence: float = _DEFAULTS.confidence,
        nms: float = _DEFAULTS.nms,
        limit: int = _DEFAULTS.limit,
        threads: int = 0,
    ) -> None:
        folder = Path(path)
        plan = load_plan(folder)
        engines = partial(open_engine, folder, threads=threads)
        super().__init__(
            plan, engines, Thresholds(confidence, nms, limit), load_kernels(folder, plan, threads)
        )
