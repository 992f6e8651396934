"""Prices candidate schedules with the cost model, and keeps the fastest."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dpuflow.dpu.compiler.layers import Network
from dpuflow.dpu.compiler.scheduling.commands import Command
from dpuflow.dpu.compiler.scheduling.cutting import Cutter, Room, cheapest_path, plain_cuts
from dpuflow.dpu.compiler.scheduling.groups import Cut, settle
from dpuflow.dpu.compiler.scheduling.ordering import Schedule, order
from dpuflow.dpu.compiler.scheduling.placement import place
from dpuflow.dpu.compiler.scheduling.tiling import tile
from dpuflow.dpu.isa import Queue
from dpuflow.progress import Progress, counted

_ROOMS = (Room(2900, 1200, 0.25), Room(2400, 1200, 0.1), Room(3600, 1700, 0.1), Room(1800, 800, 0.25))
_CLOSE_ENOUGH = 1.025
"""A schedule this near to the work of its busiest queue ends the search."""
_MOST_COMMANDS = 60_000
"""So does having scheduled this many commands, which keeps the time linear for large networks."""
_DDR_PRICE = 0.05
"""Of a cycle of DDR traffic, which other cores and the CPU must wait for even where this core need not."""
_UNITS = (Queue.CONV, Queue.MISC)


class _Trial(NamedTuple):
    schedule: Schedule
    prices: dict[Cut, float]
    """What each group added to the whole."""

    @property
    def price(self) -> float:
        return sum(self.prices.values())


def plain_schedule(network: Network) -> Schedule:
    groups = place(list(tile(list(settle(network, plain_cuts(network))), stacking=False)), network.target)
    return order([command for commands in groups for command in commands], rounds=0)


def best_schedule(network: Network, progress: Progress) -> Schedule:
    """Rough prices suggest ways to group the stages. Each is scheduled, and then the best parts of all."""
    cutter = Cutter(network)
    trials: dict[tuple[Cut, ...], _Trial] = {}
    for room in _ROOMS:
        if (cuts := cutter.cuts(room)) not in trials:
            trials[cuts] = _try(network, cuts, progress)
            if trials[cuts].schedule.cycles <= _CLOSE_ENOUGH * _busiest(trials[cuts].schedule.commands):
                break
            if sum(len(trial.schedule.commands) for trial in trials.values()) > _MOST_COMMANDS:
                break
    measured = [(price, cut) for trial in trials.values() for cut, price in trial.prices.items()]
    if (mixed := cheapest_path(measured)) not in trials:
        trials[mixed] = _try(network, mixed, progress)
    return min(trials.values(), key=lambda trial: trial.price).schedule


def _try(network: Network, cuts: Sequence[Cut], progress: Progress) -> _Trial:
    groups = list(settle(network, cuts))
    tasks = list(counted(progress, "Tiling", tile(groups, stacking=True), len(groups)))
    placed = list(counted(progress, "Scheduling", place(tasks, network.target), len(groups)))
    del tasks
    schedule = order([command for commands in placed for command in commands], rounds=1)
    finishes = dict(zip(schedule.commands, schedule.finishes, strict=True))
    prices, reached = {}, 0
    for group, commands in zip(groups, placed, strict=True):
        end = max([reached, *(finishes[command] for command in commands if command.queue in _UNITS)])
        end = schedule.cycles if group is groups[-1] else end
        moving = sum(command.cycles for command in commands if command.queue not in _UNITS)
        prices[group.cut], reached = end - reached + _DDR_PRICE * moving, end
    return _Trial(schedule, prices)


def _busiest(commands: Sequence[Command]) -> int:
    busy: Counter[Queue | None] = Counter()
    for command in commands:
        busy[command.queue] += command.cycles
    return max(busy.values())
