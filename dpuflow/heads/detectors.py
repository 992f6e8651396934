"""Each family of detectors as a Layout. `size` is the input's width and height."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from dpuflow import model
from dpuflow.graph import Tensor
from dpuflow.heads.layout import (
    Curve,
    Field,
    Grid,
    Layout,
    Level,
    Misfit,
    Role,
    flattened_grids,
    grid_of,
    maps_by_grid,
)

Outputs = Sequence[Tensor]
Size = tuple[int, int]


def lay_out(head: model.DetectorHead, outputs: Outputs, size: Size) -> Layout:
    match head:
        case model.YoloHead():
            return _yolo(head, outputs, size)
        case model.Yolov5Head():
            scales = tuple(model.YoloScale(anchors=own, scale_xy=2, new_coords=True) for own in head.anchors)
            finest_first = [tensor for maps in maps_by_grid(outputs) for tensor in maps]
            return _yolo(model.YoloHead(classes=head.classes, scales=scales), finest_first, size)
        case model.YoloxHead():
            return _yolox(head, outputs, size)
        case model.Yolov8Head():
            return _yolov8(head, outputs, size)
        case model.FastestDetHead():
            return _fastestdet(head, outputs, size)
        case model.SsdHead():
            return _ssd(head, outputs, size)
        case model.CenterNetHead():
            return _centernet(head, outputs, size)


def _score(field: Field, head: model.ScoringHead, curve: Curve = "sigmoid", power: float = 1.0) -> Field:
    return replace(field, curve=curve if head.logits else "identity", power=power)


def _anchor_free(grid: Grid, size: Size, fields: dict[Role, Field], offset: float = 0.0) -> Level:
    return Level(grid.size, grid.step(size), (grid.step(size),), fields, offset)


def _yolo(head: model.YoloHead, outputs: Outputs, size: Size) -> Layout:
    if len(outputs) != len(head.scales):
        raise Misfit(f"one output for each of its {len(head.scales)} sets of anchors")
    levels = []
    for scale, tensor in zip(head.scales, outputs, strict=True):
        grid = grid_of([tensor], len(scale.anchors))
        every = 2 if scale.gaussian else 1
        box, objectness, classes = grid.split(4 * every, 1, head.classes)
        centre, extent = (replace(box, column=k * every, width=2 * every, every=every) for k in (0, 2))
        squared = replace(extent, curve="sigmoid", power=2.0, gain=4.0)
        fields: dict[Role, Field] = {
            "centre": replace(centre, curve="sigmoid", gain=scale.scale_xy, bias=(1 - scale.scale_xy) / 2),
            "size": squared if scale.new_coords else replace(extent, curve="exp"),
            "object": replace(objectness, curve="sigmoid"),
            "classes": replace(classes, curve="softmax" if head.softmax else "sigmoid"),
        }
        if scale.gaussian:
            fields["doubts"] = replace(box, column=1, width=7, every=2, curve="sigmoid")
        levels.append(Level(grid.size, grid.step(size), scale.anchors, fields))
    return Layout(tuple(levels))


def _yolox(head: model.YoloxHead, outputs: Outputs, size: Size) -> Layout:
    if all(len(tensor.shape) == 4 for tensor in outputs):
        grids = [grid_of(maps) for maps in maps_by_grid(outputs)]
    else:
        sizes = [(ceil(size[0] / stride), ceil(size[1] / stride)) for stride in head.strides]
        grids = flattened_grids(outputs, sizes, [1] * len(sizes))
    levels = []
    for grid in grids:
        centre, extent, objectness, classes = grid.split(2, 2, 1, head.classes)
        fields: dict[Role, Field] = {
            "centre": centre,
            "size": replace(extent, curve="exp"),
            "object": _score(objectness, head),
            "classes": _score(classes, head),
        }
        levels.append(_anchor_free(grid, size, fields))
    return Layout(tuple(levels))


def _yolov8(head: model.Yolov8Head, outputs: Outputs, size: Size) -> Layout:
    levels = []
    for grid in map(grid_of, maps_by_grid(outputs)):
        distances, classes = grid.split(4 * head.bins, head.classes)
        fields: dict[Role, Field] = {
            "distances": replace(distances, curve="softmax"),
            "classes": _score(classes, head),
        }
        levels.append(_anchor_free(grid, size, fields, offset=0.5))
    return Layout(tuple(levels))


def _fastestdet(head: model.FastestDetHead, outputs: Outputs, size: Size) -> Layout:
    grid = grid_of(outputs)
    objectness, centre, extent, classes = grid.split(1, 2, 2, head.classes)
    fields: dict[Role, Field] = {
        "centre": replace(centre, curve="tanh"),
        "size": replace(extent, curve="sigmoid"),
        "object": _score(objectness, head, power=0.6),
        "classes": _score(classes, head, "softmax", power=0.4),
    }
    return Layout((Level(grid.size, grid.step(size), (size,), fields),), best_only=True)


def _centernet(head: model.CenterNetHead, outputs: Outputs, size: Size) -> Layout:
    grid = grid_of(outputs)
    classes, extent, centre = grid.split(head.classes, 2, 2)
    fields: dict[Role, Field] = {"centre": centre, "size": extent, "classes": _score(classes, head)}
    return Layout((_anchor_free(grid, size, fields),), peaks=True)


def _ssd(head: model.SsdHead, outputs: Outputs, size: Size) -> Layout:
    levels = []
    for level, grid in zip(head.levels, _ssd_grids(head, outputs, size), strict=True):
        centre, extent, classes = grid.split(2, 2, head.classes + 1)
        fields: dict[Role, Field] = {
            "centre": replace(centre, gain=head.variances[0]),
            "size": replace(extent, curve="exp", scale=head.variances[1]),
            "classes": _score(classes, head, "softmax" if head.softmax else "sigmoid"),
        }
        step = level.step or grid.step(size)
        levels.append(Level(grid.size, step, level.sizes, fields, level.offset, "prior", head.clip))
    return Layout(tuple(levels), background=True)


def _ssd_grids(head: model.SsdHead, outputs: Outputs, size: Size) -> list[Grid]:
    anchors = [len(level.sizes) for level in head.levels]
    if len(outputs) == 2 * len(anchors) and all(len(tensor.shape) == 4 for tensor in outputs):
        pairs = maps_by_grid(outputs)
        if len(pairs) != len(anchors):
            pairs = [list(outputs[index : index + 2]) for index in range(0, len(outputs), 2)]
        return [grid_of(pair, count) for pair, count in zip(pairs, anchors, strict=True)]
    if len(outputs) != 2:
        raise Misfit(f"two outputs, or two for each of its {len(anchors)} levels")
    sizes = []
    for level in head.levels:
        if level.grid:
            sizes.append(level.grid)
        elif level.step:
            sizes.append((ceil(size[0] / level.step[0]), ceil(size[1] / level.step[1])))
        else:
            raise Misfit("a `grid` or a `step` for each level, since the outputs are flattened")
    return flattened_grids(outputs, sizes, anchors)
