"""Compiles a quantized graph to DPUCZDX8G machine code: lowering, scheduling, tokens, addresses, emission."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dpuflow.dpu import isa
from dpuflow.dpu.compiler.addresses import lay_out
from dpuflow.dpu.compiler.emission import emit
from dpuflow.dpu.compiler.handshake import synchronise
from dpuflow.dpu.compiler.lowering import lower
from dpuflow.dpu.compiler.search import best_schedule, plain_schedule
from dpuflow.dpu.limits import refusal
from dpuflow.dpu.program import Port, Program
from dpuflow.dpu.target import Target
from dpuflow.errors import InputError
from dpuflow.graph import Graph

_FRAMES_PER_NODE = 10


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Scanning a schedule's many small objects for cycles would take a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _deeper_stack(frames: int) -> Iterator[None]:
    """Lowering and tiling recurse along chains of layers, which may be as long as the graph."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@_without_cycle_collection()
def compile_graph(graph: Graph, target: Target, plain: bool = False) -> Program:
    """Every node must be quantized. `plain` runs one layer after another, with no search."""
    if target.isa != 1:
        raise InputError(f"{target.name} needs AMD's compiler (--compiler vitis); ours makes ISA1 code")
    for node in graph.nodes:
        if reason := refusal(node, graph, target):
            raise InputError(f"{graph.name}: layer '{node.origin}' cannot run on {target.name}: {reason}")
    with _deeper_stack(_FRAMES_PER_NODE * len(graph.nodes)):
        network = lower(graph, target, balance=not plain)
        steps = synchronise(plain_schedule(network) if plain else best_schedule(network))
    layout = lay_out(steps, (*network.inputs.values(), *network.outputs.values()))
    instructions, origins = emit(steps, layout.addresses, target)
    inputs, outputs = (
        tuple(Port(tensor, int(storage.area), layout.addresses[storage]) for tensor, storage in ports.items())
        for ports in (network.inputs, network.outputs)
    )
    return Program(graph.name, target, isa.encode(instructions), layout.segments, inputs, outputs, origins)
