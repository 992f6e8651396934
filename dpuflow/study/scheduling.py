"""Follows many cells at once. Each is a generator that yields the futures that it waits for."""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from queue import SimpleQueue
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
        self._host_work: set[Future] = set()
        self._threads: set[threading.Thread] = set()
        self._is_closed = False
        self._finished = SimpleQueue[Future]()
        self.quiet: Future = Future()
        """Done once only boards have work left, so that this machine can be measured undisturbed."""
        self.quiet.add_done_callback(self._finished.put)

    def once(self, key: Hashable, lane: Lane, work: Callable[..., object], *arguments: object) -> Future:
        """All who ask with one key share one run, and its failure."""
        if key not in self._futures:
            if lane not in self._lanes:
                self._lanes[lane] = ThreadPoolExecutor(lane.width)
            self._futures[key] = future = self._lanes[lane].submit(self._work, work, *arguments)
            if not lane.is_board:
                self._host_work.add(future)
            future.add_done_callback(self._finished.put)
        return self._futures[key]

    def _work(self, work: Callable[..., object], *arguments: object) -> object:
        """An executor forgets a thread if Ctrl-C comes while it starts it, so each thread signs in here."""
        self._threads.add(threading.current_thread())
        if self._is_closed:
            raise CancelledError
        return work(*arguments)

    def run(self, cells: Iterable[Steps]) -> None:
        waiting: dict[Future, list[Steps]] = defaultdict(list)
        for cell in cells:
            waiting[next(cell)].append(cell)
        while waiting:
            if not (self._host_work or self.quiet.done()):
                self.quiet.set_result(None)
            self._host_work.discard(finished := self._finished.get())
            for cell in waiting.pop(finished, ()):
                if awaited := _resumed(cell, finished):
                    waiting[awaited].append(cell)

    def close(self, stop: Callable[[], None]) -> None:
        """`stop` makes the jobs that are under way end soon."""
        self._is_closed = True
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
        stop()
        for thread in list(self._threads):
            thread.join()


def _resumed(cell: Steps, future: Future) -> Future | None:
    """Takes a cell as far as it can go. Gives what it waits for then, unless it has ended."""
    try:
        while future.done():
            future = cell.throw(error) if (error := future.exception()) else cell.send(future.result())
    except StopIteration:
        return None
    return future
