"""Compiles a quantized graph to DPUCZDX8G machine code: lowering, scheduling, tokens, addresses, emission."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from dpuflow.dpu.compiler.addresses import lay_out, require_addressable
from dpuflow.dpu.compiler.emission import emit
from dpuflow.dpu.compiler.handshake import synchronise
from dpuflow.dpu.compiler.lowering import lower
from dpuflow.dpu.compiler.search import best_schedule, plain_schedule
from dpuflow.dpu.compiler.size import require_compilable
from dpuflow.dpu.limits import refusal
from dpuflow.dpu.program import Port, Program
from dpuflow.dpu.target import Target
from dpuflow.errors import InputError
from dpuflow.graph import Graph
from dpuflow.progress import Progress, silent

__all__ = ["compile_graph", "require_compilable"]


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


@_without_cycle_collection()
def compile_graph(graph: Graph, target: Target, plain: bool = False, progress: Progress = silent) -> Program:
    """Every node must be quantized. `plain` runs one layer after another, with no search."""
    if target.isa != 1:
        raise InputError(f"{target.name} needs AMD's compiler (--compiler vitis); ours makes ISA1 code")
    for node in graph.nodes:
        if reason := refusal(node, graph, target):
            raise InputError(f"{graph.name}: layer '{node.origin}' cannot run on {target.name}: {reason}")
    require_compilable(graph, target)
    network = lower(graph, target, balance=not plain)
    steps = synchronise(plain_schedule(network) if plain else best_schedule(network, progress))
    layout = lay_out(steps, (*network.inputs.values(), *network.outputs.values()))
    require_addressable(layout, graph.name)
    code, origins = emit(steps, layout.addresses, target, progress)
    inputs, outputs = (
        tuple(Port(tensor, int(storage.area), layout.addresses[storage]) for tensor, storage in ports.items())
        for ports in (network.inputs, network.outputs)
    )
    return Program(graph.name, target, code, layout.segments, inputs, outputs, origins)
