"""Orders each queue's commands, so that the queues wait for each other as little as can be."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from math import inf

from dpuflow.dpu.compiler.scheduling.commands import Command
from dpuflow.dpu.isa import Queue


@dataclass(frozen=True)
class Schedule:
    """Commands in the order in which they start, each after all that it waits for."""

    commands: Sequence[Command]
    finishes: Sequence[int]

    @property
    def cycles(self) -> int:
        return max(self.finishes)


def order(commands: Sequence[Command], rounds: int) -> Schedule:
    """Each round schedules backwards and then forwards again, which brings the critical path to the front."""
    index = {command: number for number, command in enumerate(commands)}
    before = [list({index[earlier] for earlier in command.after}) for command in commands]
    behind: list[list[int]] = [[] for _ in commands]
    for number, earlier in enumerate(before):
        for other in earlier:
            behind[other].append(number)
    queues, cycles = [command.queue for command in commands], [command.cycles for command in commands]

    best = latest = _run(queues, cycles, before, behind, range(len(commands)))
    for _ in range(rounds):
        _, backwards = _run(queues, cycles, behind, before, [-finish for finish in latest[1]])
        latest = _run(queues, cycles, before, behind, [-finish for finish in backwards])
        best = min(best, latest, key=lambda run: max(run[1]))
    started, finishes = best
    return Schedule([commands[number] for number in started], [finishes[number] for number in started])


def _run(
    queues: list[Queue | None],
    cycles: list[int],
    before: list[list[int]],
    behind: list[list[int]],
    ranks: Sequence[int],
) -> tuple[list[int], list[int]]:
    """Whenever a queue is free, it starts the lowest-ranked command that is ready."""
    open_waits = [len(earlier) for earlier in before]
    ready_at, finishes, started = [0] * len(queues), [0] * len(queues), []
    free_at = [0] * len(Queue)
    coming: list[list[tuple[int, int]]] = [[] for _ in Queue]
    ready: list[list[tuple[int, int]]] = [[] for _ in Queue]
    released = [number for number, waits in enumerate(open_waits) if not waits]

    def start(number: int, time: int) -> int:
        finish = finishes[number] = time + cycles[number]
        started.append(number)
        for later in behind[number]:
            if ready_at[later] < finish:
                ready_at[later] = finish
            open_waits[later] -= 1
            if not open_waits[later]:
                released.append(later)
        return finish

    while True:
        while released:
            number = released.pop()
            if (own := queues[number]) is None:
                start(number, ready_at[number])
            else:
                heappush(coming[own], (ready_at[number], number))
        now, queue = inf, 0
        for other, free in enumerate(free_at):
            time = free if ready[other] else max(free, coming[other][0][0]) if coming[other] else inf
            if time < now:
                now, queue = time, other
        if now == inf:
            return started, finishes
        while coming[queue] and coming[queue][0][0] <= now:
            number = heappop(coming[queue])[1]
            heappush(ready[queue], (ranks[number], number))
        free_at[queue] = start(heappop(ready[queue])[1], int(now))
