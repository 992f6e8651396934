"""From a placed and quantized graph to a compiled xmodel."""

from typing import NamedTuple

from dpuflow.dpu.compiler import compile_graph
from dpuflow.dpu.program import Program
from dpuflow.dpu.target import Target
from dpuflow.errors import InputError, suggestion
from dpuflow.exporters.xir import compiled_xmodel
from dpuflow.graph import Graph
from dpuflow.partition import Part, split

COMPILERS = ("auto", "native")


class Compiled(NamedTuple):
    xmodel: bytes
    parts: list[Part]
    programs: list[Program]
    """One for each part that is on the DPU, in the same order."""
    compiler: str

    @property
    def subgraphs(self) -> list[Graph]:
        return [part.graph for part in self.parts if part.on_dpu]


def choose_compiler(asked: str, target: Target) -> str:
    """Called before any long work, so that a choice that cannot succeed fails at once."""
    if asked not in COMPILERS:
        raise InputError(f"unknown compiler '{asked}'. {suggestion(asked, COMPILERS)}")
    if target.isa != 1:
        raise InputError(
            f"{target.name} ({target.fingerprint:#x}) is an ISA0 DPU, which needs AMD's compiler"
        )
    return "native"


def compile_for(graph: Graph, target: Target, compiler: str) -> Compiled:
    parts = split(graph)
    programs = [compile_graph(part.graph, target) for part in parts if part.on_dpu]
    return Compiled(compiled_xmodel(graph, parts, programs), parts, programs, compiler)
