"""From a quantized graph to layers that the DPU's units run as they stand."""

from dpuflow.dpu.compiler.layers import Network
from dpuflow.dpu.compiler.lowering.coalescing import coalesce
from dpuflow.dpu.compiler.lowering.nodes import Lowering
from dpuflow.dpu.target import Target
from dpuflow.graph import Graph


def lower(graph: Graph, target: Target, lending: float) -> Network:
    """`lending` scales how much depthwise work goes to CONV: 0 is none, 1 is what balances the two units."""
    return coalesce(Lowering(graph, target, lending).network())
