"""The decode steps of PVNet and of an augmented autoencoder."""

from typing import Any

from dpuflow.graph import Tensor
from dpuflow.heads.layout import Misfit
from dpuflow.model import AaeHead, PoseHead, PvnetHead

_FEWEST_KEYPOINTS = 5


def keypoint_count(outputs: list[Tensor]) -> int:
    return sum(tensor.shape[-1] for tensor in outputs) // 2 - 1


def voting(head: PvnetHead, outputs: list[Tensor], size: tuple[int, int]) -> dict[str, Any]:
    count = len(head.keypoints) or max(keypoint_count(outputs), _FEWEST_KEYPOINTS)
    grids = {tensor.shape[:-1] for tensor in outputs}
    channels = [tensor.shape[-1] for tensor in outputs]
    if [len(grid) for grid in grids] != [3] or channels not in ([2 + 2 * count], [2, 2 * count]):
        raise Misfit(f"2 mask channels and then x and y for each of {count} keypoints, in one map or two")
    return _poses(head, "keypoints") | {"size": list(size)}


def codebook(head: AaeHead, outputs: list[Tensor], size: tuple[int, int]) -> dict[str, Any]:
    if [tensor.size for tensor in outputs] != [outputs[0].shape[-1]]:
        raise Misfit("one output, which is the code")
    return _poses(head, "codebook")


def _poses(head: PoseHead, kind: str) -> dict[str, Any]:
    shapes = [shape.model_dump(mode="json") for shape in head.shapes]
    return {"kind": kind, "units": head.units or "mm", "shapes": shapes}
