"""Cuts a placed graph into parts that take turns on the host and the DPU."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from dpuflow.graph import Graph, Node, ops


class Part(NamedTuple):
    graph: Graph
    on_dpu: bool


def turns(graph: Graph, on_host: Container[str]) -> dict[str, int]:
    """The earliest turn in which each node can run: even for the host, odd for the DPU.

    No order has fewer DPU turns, since some path through the graph changes sides this often.
    Constants have no turn; they go with their readers.
    """
    turn: dict[str, int] = {}
    for node in graph.nodes:
        if not isinstance(node.op, ops.Const) or node.name in graph.output_set:
            ready = max((turn.get(name, 0) for name in node.inputs), default=0)
            turn[node.name] = ready + (ready % 2 == (node.name in on_host))
    return turn


def edges(graph: Graph, nodes: list[Node]) -> tuple[list[str], list[str]]:
    """The tensors, other than constants, that these nodes read from outside, and those needed outside."""
    inside = {node.name for node in nodes}
    read = dict.fromkeys(name for node in nodes for name in node.inputs if name not in inside)
    needed = [
        node.name
        for node in nodes
        if node.name in graph.output_set or any(user.name not in inside for user in graph.users[node.name])
    ]
    return [name for name in read if not is_constant(graph, name)], needed


def is_constant(graph: Graph, name: str) -> bool:
    return name in graph.producers and isinstance(graph.producers[name].op, ops.Const)


def split(graph: Graph) -> list[Part]:
    """The parts in running order. Each holds its own copy of the constants that it reads."""
    turn = turns(graph, {node.name for node in graph.nodes if node.host_reason is not None})
    members: dict[int, list[Node]] = defaultdict(list)
    for name, number in turn.items():
        members[number].append(graph.producers[name])
    return [Part(_subgraph(graph, members[number]), number % 2 == 1) for number in sorted(members)]


def _subgraph(graph: Graph, nodes: list[Node]) -> Graph:
    inputs, outputs = edges(graph, nodes)
    constants = [graph.producers[name] for node in nodes for name in node.inputs if is_constant(graph, name)]
    ordered = tuple(dict.fromkeys([*constants, *nodes]))
    return Graph(graph.name, tuple(graph.tensors[name] for name in inputs), ordered, tuple(outputs))
