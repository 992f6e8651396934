"""Turns the waits between commands into tokens."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from dpuflow.dpu.compiler.scheduling.commands import Command, Work
from dpuflow.dpu.compiler.scheduling.ordering import Schedule
from dpuflow.dpu.forms import MAX_BACKLOG
from dpuflow.dpu.isa import Queue

Clock = tuple[int, ...]
"""For each queue, the position of its last step that is sure to have ended, or -1."""


@dataclass
class Step:
    """A command in its place in the file, with the masks of the queues that it waits for and signals."""

    queue: Queue
    work: Work
    origin: str
    clock: Clock
    takes: int = 0
    gives: int = 0


class _Token(NamedTuple):
    giver: int
    taker: int


def synchronise(schedule: Schedule) -> list[Step]:
    steps: list[Step] = []
    never = (-1,) * len(Queue)
    stands_for: dict[Command, Clock] = {}
    clocks = dict.fromkeys(Queue, never)
    tokens: dict[tuple[Queue, Queue], list[_Token]] = defaultdict(list)
    for command in schedule.commands:
        needs = tuple(map(max, zip(never, *(stands_for[earlier] for earlier in command.after), strict=True)))
        if command.queue is None or command.work is None:
            stands_for[command] = needs
            continue
        own, position = command.queue, len(steps)
        clock = clocks[own]
        # The latest first: waiting for it often covers the others.
        for giver in sorted(Queue, key=needs.__getitem__, reverse=True):
            if giver is not own and needs[giver] > clock[giver]:
                _add(tokens[giver, own], _Token(needs[giver], position), MAX_BACKLOG[giver, own])
                clock = tuple(map(max, clock, steps[needs[giver]].clock))
        clocks[own] = (*clock[:own], position, *clock[own + 1 :])
        stands_for[command] = (*never[:own], position, *never[own + 1 :])
        steps.append(Step(own, command.work, command.origin, clocks[own]))
    for (giver, taker), passed in tokens.items():
        for token in passed:
            steps[token.giver].gives |= 1 << taker
            steps[token.taker].takes |= 1 << giver
    return steps


def _add(tokens: list[_Token], token: _Token, most: int) -> None:
    """Where the counter would pass `most`, the last taker waits for the new giver, which precedes it."""
    if 0 < most <= len(tokens) and tokens[-most].taker > token.giver:
        tokens[-1] = _Token(token.giver, tokens[-1].taker)
    else:
        tokens.append(token)
