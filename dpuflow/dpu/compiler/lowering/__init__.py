"""From a quantized graph to layers that the DPU's units run as they stand."""

from dpuflow.dpu.compiler.layers import Network
from dpuflow.dpu.compiler.lowering.coalescing import coalesce
from dpuflow.dpu.compiler.lowering.nodes import Lowering
from dpuflow.dpu.target import Target
from dpuflow.graph import Graph


def lower(graph: Graph, target: Target, balance: bool) -> Network:
    """With `balance`, CONV takes on depthwise work where the ALU would hold it up."""
    return coalesce(Lowering(graph, target, balance).network())
