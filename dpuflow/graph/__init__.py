"""The graph that every stage reads and writes."""

from dpuflow.graph import ops
from dpuflow.graph.builder import GraphBuilder
from dpuflow.graph.graph import Graph, Node, Tensor

__all__ = ["Graph", "GraphBuilder", "Node", "Tensor", "ops"]
