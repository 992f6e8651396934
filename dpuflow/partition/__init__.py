"""Decides what runs on the DPU and what on the host, and cuts the graph there."""

from dpuflow.partition.parts import Part, split
from dpuflow.partition.placement import place

__all__ = ["Part", "place", "split"]
