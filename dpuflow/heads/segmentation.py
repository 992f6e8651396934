"""The decode steps of the heads that give masks."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpuflow.graph import Graph, Node, Tensor, ops
from dpuflow.heads.layout import Misfit
from dpuflow.model import MaskHead, ProposalHead, RegionBoxHead, SegmentationHead

MOST_CLASSES = 255
_ALIGNS_CORNERS = {ops.Sampling.BILINEAR_HALF_PIXEL: False, ops.Sampling.BILINEAR_ALIGN_CORNERS: True}
_BOX_DIVISORS = (10, 10, 5, 5)


def label_maps(head: SegmentationHead, outputs: list[Tensor], size: tuple[int, int]) -> dict[str, Any]:
    counts = [max(tensor.shape[-1], 2) for tensor in outputs]
    if any(len(tensor.shape) != 4 for tensor in outputs) or sum(counts) != head.classes:
        raise Misfit(f"maps with {head.classes} channels in all, where a map of one channel counts as two")
    if max(counts) > MOST_CLASSES:
        raise Misfit(f"at most {MOST_CLASSES} classes in a map")
    return {
        "kind": "label_maps",
        "size": list(size),
        "counts": counts,
        "align_corners": head.align_corners,
        "threshold": 0.0 if head.logits else 0.5,
        "ignore": head.ignore,
    }


def without_upsampling(graph: Graph, head: SegmentationHead) -> tuple[Graph, SegmentationHead]:
    """Leaves a last bilinear resize to the decoder, and drops a last softmax and unused outputs.

    The decoder resizes straight to the frame, and only where classes meet.
    """
    if any(tensor.fix_point is not None for tensor in graph.tensors.values()):
        return graph, head
    names = head.outputs or graph.outputs
    if set(names) < set(graph.outputs):
        graph = replace(graph, outputs=names).pruned()
    ends = [_last(graph, name) for name in names]
    graph = _bypassed(graph, [end for end in ends if end and _is_class_softmax(end)])
    resizes = [end for name in names if (end := _last(graph, name)) and isinstance(end.op, ops.Resize)]
    samplings = {end.op.sampling for end in resizes if isinstance(end.op, ops.Resize)}
    fills_input = all(end.output.shape[1:3] == graph.inputs[0].shape[1:3] for end in resizes)
    if (
        len(resizes) == len(names)
        and fills_input
        and len(samplings) == 1
        and samplings <= set(_ALIGNS_CORNERS)
    ):
        aligned = head.model_copy(update={"align_corners": _ALIGNS_CORNERS[samplings.pop()]})
        return _bypassed(graph, resizes), aligned
    return graph, head


def _is_class_softmax(node: Node) -> bool:
    return isinstance(node.op, ops.Softmax) and node.op.axis in (3, -1) and node.output.shape[-1] > 1


def _last(graph: Graph, output: str) -> Node | None:
    """The node that makes the output, if nothing else reads it."""
    return graph.producers.get(output) if output in graph.outputs and not graph.users[output] else None


def _bypassed(graph: Graph, ends: list[Node]) -> Graph:
    """Each of `ends` gives its name to a copy of the node that made its input."""
    sources = {end: graph.producers[end.inputs[0]] for end in ends if end.inputs[0] in graph.producers}
    nodes = [
        replace(source, output=replace(source.output, name=node.name))
        if (source := sources.get(node))
        else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes)).pruned()


def proposals(head: ProposalHead, outputs: list[Tensor], size: tuple[int, int]) -> dict[str, Any]:
    shapes = len(head.ratios)
    pairs = list(zip(outputs[::2], outputs[1::2], strict=False))
    fitting = [
        (*scores.shape[:3], shapes) == scores.shape and deltas.size == 4 * scores.size
        for scores, deltas in pairs
    ]
    if len(outputs) != 2 * len(head.sizes) or not all(fitting):
        raise Misfit(f"a map of {shapes} scores and a map of their boxes for each of {len(head.sizes)} sizes")
    heights = np.sqrt(head.ratios)
    corners = np.stack((-1 / heights, -heights, 1 / heights, heights), axis=1) / 2
    levels = [
        {
            "scores": scores.name,
            "deltas": deltas.name,
            # torchvision rounds the step down, so on the coarsest map it may not be the stride.
            "step": [size[0] // scores.shape[2], size[1] // scores.shape[1]],
            "anchors": (corners * side).round().tolist(),
        }
        for (scores, deltas), side in zip(pairs, head.sizes, strict=True)
    ]
    return {
        "kind": "proposals",
        "levels": levels,
        "candidates": head.candidates,
        "nms": head.nms,
        "limit": head.limit,
    }


def refined_boxes(head: RegionBoxHead, outputs: list[Tensor], size: tuple[int, int]) -> dict[str, Any]:
    if [tensor.shape[2:] for tensor in outputs] != [(1, head.classes + 1), (1, 4 * head.classes + 4)]:
        raise Misfit(f"a score and a box for the background and each of {head.classes} classes")
    return {"kind": "refined_boxes", "divisors": list(_BOX_DIVISORS)}


def masks(head: MaskHead, outputs: list[Tensor], size: tuple[int, int]) -> dict[str, Any]:
    if [tensor.shape[3:] for tensor in outputs] != [(head.classes + 1,)]:
        raise Misfit(f"one map with a channel for the background and each of {head.classes} classes")
    return {"kind": "masks"}
