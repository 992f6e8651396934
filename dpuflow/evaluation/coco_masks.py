"""Objects' masks in COCO's run-length encoding."""

import re
from typing import Annotated, Any

import numpy as np
from dpuflow_remote import Prediction
from dpuflow_remote.segmentation.pasting import full_mask
from faster_coco_eval.core import mask as rle
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, TypeAdapter, ValidationError

Rle = dict[str, Any]
_MOST_PIXELS = 2**28


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: list[NonNegativeInt] | Annotated[str, Field(pattern=r"^[0-o]*[0-O]$")]


_SEGMENTATION = TypeAdapter[list[list[FiniteFloat]] | _Runs](list[list[FiniteFloat]] | _Runs)


def labelled_mask(segmentation: object, width: int | None, height: int | None) -> Rle:
    """From an annotation's polygons or runs. Raises ValueError with the end of a sentence about it."""
    if not segmentation:
        raise ValueError("has no segmentation, which mask AP needs for every object")
    if not (width and height and width > 0 and 0 < width * height <= _MOST_PIXELS):
        raise ValueError("is of a picture whose width and height are missing or out of range")
    try:
        shape = _SEGMENTATION.validate_python(segmentation)
    except ValidationError as error:
        raise ValueError("has a segmentation that is neither polygons nor run lengths") from error
    if isinstance(shape, list):
        return _from_polygons(shape, width, height)
    # COCO's own code never ends on runs that stop short.
    lengths = _run_lengths(shape.counts) if isinstance(shape.counts, str) else shape.counts
    if shape.size != (height, width) or sum(lengths) != width * height or min(lengths) < 0:
        raise ValueError(f"has run lengths that do not fit its {width}x{height} picture")
    runs = {"size": [height, width], "counts": shape.counts}
    return runs if isinstance(shape.counts, str) else _as_text(rle.frPyObjects(runs, height, width))


def _run_lengths(text: str) -> list[int]:
    """Signed numbers in groups of five bits. From the fourth on, each is relative to the last but one."""
    lengths: list[int] = []
    for digits in re.findall("[P-o]*[0-O]", text):
        if len(digits) > 6:
            raise ValueError("has a run that is longer than any picture")
        value = sum(((ord(digit) - 48) & 31) << 5 * place for place, digit in enumerate(digits))
        value -= ((ord(digits[-1]) - 48) & 16) << (5 * len(digits) - 4)
        lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
    return lengths


def _from_polygons(polygons: list[list[float]], width: int, height: int) -> Rle:
    if any(len(points) % 2 or np.abs(points).max(initial=0) > 4 * max(width, height) for points in polygons):
        raise ValueError("has a polygon with an odd number of values, or far outside its picture")
    if areas := [points for points in polygons if len(points) >= 6]:
        return _as_text(rle.merge(rle.frPyObjects(areas, height, width)))
    return encoded(np.zeros((height, width), bool))


def encoded(mask: np.ndarray) -> Rle:
    return _as_text(rle.encode(np.asfortranarray(mask).view(np.uint8)))


def predicted_masks(prediction: Prediction, size: tuple[int, int]) -> list[Rle]:
    """For a frame of this width and height. There are none unless the model gives masks."""
    masks = () if prediction.masks is None else prediction.masks
    return [
        encoded(full_mask(mask, box, size[::-1])) for mask, box in zip(masks, prediction.boxes, strict=False)
    ]


def _as_text(runs: Rle) -> Rle:
    return {"size": [int(side) for side in runs["size"]], "counts": runs["counts"].decode()}
