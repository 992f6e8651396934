"""Prices candidate schedules with the cost model, and keeps the fastest."""

from collections.abc import Iterable

from dpuflow.dpu.compiler.layers import Network
from dpuflow.dpu.compiler.lowering import lower
from dpuflow.dpu.compiler.scheduling.cutting import Cutter, Room, plain_cuts
from dpuflow.dpu.compiler.scheduling.groups import Cut, settle
from dpuflow.dpu.compiler.scheduling.ordering import Schedule, order
from dpuflow.dpu.compiler.scheduling.placement import place
from dpuflow.dpu.compiler.scheduling.tiling import tile
from dpuflow.dpu.target import Target
from dpuflow.graph import Graph

R = dict(features=3000, weights=1200, lending=1.0, rounds=1)


def _schedule(network: Network, cuts: Iterable[Cut], rounds: int) -> Schedule:
    groups = place(tile(list(settle(network, cuts))), network.target)
    return order([command for commands in groups for command in commands], rounds)


def plain_schedule(graph: Graph, target: Target) -> tuple[Network, Schedule]:
    network = lower(graph, target, lending=0)
    return network, _schedule(network, plain_cuts(network), rounds=0)


def best_schedule(graph: Graph, target: Target) -> tuple[Network, Schedule]:
    network = lower(graph, target, R["lending"])
    return network, _schedule(network, Cutter(network).cuts(Room(R["features"], R["weights"])), R["rounds"])
