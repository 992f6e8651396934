"""Follows many cells at once. Each is a generator that yields the futures that it waits for."""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

Steps = Generator[Future, Any, None]


class Lane(NamedTuple):
    name: str
    width: int = 1
    """How many of its jobs run at once."""
    is_board: bool = False


class Scheduler:
    def __init__(self) -> None:
        self._lanes: dict[Lane, ThreadPoolExecutor] = {}
        self._futures: dict[Hashable, Future] = {}
        self._host_work: list[Future] = []
        self.quiet: Future = Future()
        """Done once only boards have work left, so that this machine can be measured undisturbed."""

    def once(self, key: Hashable, lane: Lane, work: Callable[..., object], *arguments: object) -> Future:
        """All who ask with one key share one run, and its failure."""
        if key not in self._futures:
            if lane not in self._lanes:
                self._lanes[lane] = ThreadPoolExecutor(lane.width)
            self._futures[key] = future = self._lanes[lane].submit(work, *arguments)
            self._host_work += [] if lane.is_board else [future]
        return self._futures[key]

    def run(self, cells: Iterable[Steps]) -> None:
        waiting: dict[Future, list[Steps]] = defaultdict(list)
        for cell in cells:
            waiting[next(cell)].append(cell)
        while waiting:
            busy = [future for future in self._host_work if not future.done()]
            ready = [future for future in waiting if future.done()]
            if not (ready or busy or self.quiet.done()):
                self.quiet.set_result(None)
            elif not ready:
                wait([*waiting, *busy], return_when=FIRST_COMPLETED)
            for future in ready:
                for cell in waiting.pop(future):
                    if following := _resumed(cell, future):
                        waiting[following].append(cell)

    def close(self, stop: Callable[[], None]) -> None:
        """`stop` makes the jobs that are under way end soon."""
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
        stop()
        for lane in self._lanes.values():
            lane.shutdown()


def _resumed(cell: Steps, future: Future) -> Future | None:
    try:
        return cell.throw(error) if (error := future.exception()) else cell.send(future.result())
    except StopIteration:
        return None
