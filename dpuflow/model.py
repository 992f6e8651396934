"""A trained model: its graph, how pictures go in, and what its outputs mean."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

from dpuflow.graph import Graph
from dpuflow.progress import Progress
from dpuflow.settings import RelativePath

Size = tuple[PositiveFloat, PositiveFloat]
"""Width and height in pixels of the network's input."""
Sizes = Annotated[tuple[Size, ...], Field(min_length=1)]
Pixel = Annotated[float, Field(ge=0, le=255)]


class Spec(BaseModel):
    """Part of a recipe or a manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Preprocessing(Spec):
    """The network sees `(pixel - mean) / std`, with pixels from 0 to 255 in `channels` order."""

    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    fit: Literal["stretch", "letterbox", "letterbox_top_left", "crop"] = "stretch"
    """`letterbox` centres the whole picture. `crop` keeps its middle, as classifiers do."""
    fill: Pixel | tuple[Pixel, Pixel, Pixel] = 127.5
    """The pixel value around a letterboxed picture, or one for each channel."""
    truncate: bool = False
    """Rounds a letterboxed picture's size down, as Darknet and YOLOX do."""
    crop_fraction: float = Field(0.875, gt=0, le=1)
    """The share of the shorter side that `crop` keeps."""
    interpolation: Literal["bilinear", "bicubic", "area", "nearest"] = "bilinear"
    """OpenCV's. `area` is the nearest to the smoothing resize of PIL and torchvision."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (255.0,)


class BaseHead(Spec):
    outputs: tuple[str, ...] = ()
    """The graph's outputs in the order in which the head reads them. By default, the graph's order."""


class ScoringHead(BaseHead):
    classes: PositiveInt
    logits: bool = True
    """False if the graph keeps the sigmoid or softmax of its scores."""


class YoloScale(Spec):
    """One [yolo] or [region] section. Anchors are in pixels of the network's input."""

    anchors: Sizes
    scale_xy: float = 1.0
    new_coords: bool = False
    """Darknet's `new_coords=1`. The outputs are still logits: the importer drops the last logistic."""
    gaussian: bool = False
    """[Gaussian_yolo]: each of x, y, w and h is followed by its uncertainty, which lowers the score."""


class YoloHead(BaseHead):
    """Darknet's head. Scale k decodes output k: anchors x (x, y, w, h, object, classes) channels."""

    kind: Literal["yolo"] = "yolo"
    classes: PositiveInt
    scales: tuple[YoloScale, ...]
    softmax: bool = False


class Yolov5Head(BaseHead):
    """YOLOv5 and YOLOv7: maps laid out as Darknet's. `anchors` go from the finest grid to the coarsest."""

    kind: Literal["yolov5"] = "yolov5"
    classes: PositiveInt
    anchors: tuple[Sizes, ...]


class YoloxHead(ScoringHead):
    """For each grid, (x, y, w, h, object, classes) channels in one map or several.

    The grids may also be flattened into one (1, cells, channels) output, in the order of `strides`.
    """

    kind: Literal["yolox"] = "yolox"
    strides: tuple[PositiveInt, ...] = (8, 16, 32)


class Yolov8Head(ScoringHead):
    """For each grid, 4 x `bins` distance channels and then the classes, in one map or two."""

    kind: Literal["yolov8"] = "yolov8"
    bins: int = Field(16, ge=2)


class FastestDetHead(ScoringHead):
    """(object, x, y, w, h, classes) channels in one map or several."""

    kind: Literal["fastestdet"] = "fastestdet"


class SsdLevel(Spec):
    """The priors of one feature map: every size, at the middle of every cell."""

    sizes: Sizes
    step: Size | None = None
    """From cell to cell. By default, the input's size over the grid's."""
    offset: float = 0.5
    grid: tuple[PositiveInt, PositiveInt] | None = None
    """Columns and rows. By default the map's own, or for flattened outputs the input's size over `step`."""


class SsdHead(ScoringHead):
    """A box map and a score map for each level, or two outputs that hold all levels, flattened.

    Either way boxes come before scores. `classes` does not count the background, which is score 0.
    """

    kind: Literal["ssd"] = "ssd"
    levels: tuple[SsdLevel, ...]
    variances: tuple[PositiveFloat, PositiveFloat] = (0.1, 0.2)
    """For the centre and for the size."""
    clip: Literal["none", "corners", "sizes"] = "none"
    """What of a prior is held to the picture: its corners (Caffe), or its centre and size (PyTorch ports)."""
    softmax: bool = True


class CenterNetHead(ScoringHead):
    """(classes, w, h, x offset, y offset) channels in one map or several."""

    kind: Literal["centernet"] = "centernet"


class ClassifierHead(ScoringHead):
    """One score for each class."""

    kind: Literal["classifier"] = "classifier"


class RawHead(BaseHead):
    """The outputs as they are."""

    kind: Literal["raw"] = "raw"


class TaskHead(BaseHead):
    """For masks, poses and the like. `heads.TASK_DECODING` says how each kind is decoded."""


class SegmentationHead(TaskHead):
    """Maps with a score for each class. `classes` counts those of all maps, in their order.

    A map of one channel has two classes: the second is wherever its sigmoid is above a half.
    """

    kind: Literal["segmentation"] = "segmentation"
    classes: PositiveInt
    logits: bool = True
    """False if a map of one channel has been through its sigmoid."""
    align_corners: bool = False
    """As in PyTorch's `interpolate`, for maps that are smaller than the input."""
    ignore: int = Field(default=255, ge=0, lt=2**16)
    """The value in label masks of pixels that are not scored."""


class ProposalHead(TaskHead):
    """Mask R-CNN's first network: for each level, a map of scores and one of boxes around its anchors."""

    kind: Literal["proposals"] = "proposals"
    classes: PositiveInt
    sizes: tuple[PositiveFloat, ...] = (32, 64, 128, 256, 512)
    ratios: tuple[PositiveFloat, ...] = (0.5, 1, 2)
    """Of an anchor's height to its width."""
    candidates: PositiveInt = 1000
    """The best anchors of each level, which go into NMS."""
    nms: float = Field(default=0.7, ge=0, le=1)
    limit: PositiveInt = 1000


class RegionBoxHead(TaskHead):
    """For a region, scores and then box corrections, for the background and each class."""

    kind: Literal["region_boxes"] = "region_boxes"
    classes: PositiveInt


class MaskHead(TaskHead):
    """For a region, a mask for the background and each class."""

    kind: Literal["region_masks"] = "region_masks"
    classes: PositiveInt


Point = tuple[float, float, float]


class Shape(Spec):
    """What a board needs of a mesh, in millimetres."""

    bounds: tuple[Point, Point]
    outline: tuple[Point, ...]
    """Vertices whose projection has the mesh's bounding box."""
    keypoints: tuple[Point, ...]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


class PoseHead(TaskHead):
    mesh: Annotated[tuple[RelativePath, ...], BeforeValidator(_as_list)] = Field(default=(), exclude=True)
    """A file, or one for each class."""
    units: Literal["mm", "cm", "m", "in"] | None = None
    """The mesh's. By default, millimetres."""
    shapes: tuple[Shape, ...] = Field(default=(), exclude=True)
    """Worked out from `mesh` when the model is loaded."""

    @property
    def classes(self) -> int:
        return max(len(self.mesh), 1)


class PvnetHead(PoseHead):
    """The logits of background and object, and then x and y towards each keypoint, in one map or two."""

    kind: Literal["pvnet"] = "pvnet"
    keypoints: tuple[Point, ...] = ()
    """In the mesh's units, with the centre last. By default, vertices that lie far apart."""


class AaeHead(PoseHead):
    """The code of an augmented autoencoder, in a stage after a detector."""

    kind: Literal["aae"] = "aae"
    views: int = Field(default=2562, ge=1, le=10242)
    """The directions from which the codebook sees the mesh."""
    turns: int = Field(default=36, ge=1, le=120)
    """Of each view, about the camera's axis."""


SegmentingHead = SegmentationHead | ProposalHead | RegionBoxHead | MaskHead
DetectorHead = YoloHead | Yolov5Head | YoloxHead | Yolov8Head | FastestDetHead | SsdHead | CenterNetHead
Head = Annotated[
    DetectorHead | SegmentingHead | PvnetHead | AaeHead | ClassifierHead | RawHead,
    Field(discriminator="kind"),
]


class Crops(Spec):
    """Cuts each box out of the frame. Whatever lies outside the frame is black."""

    kind: Literal["crops"] = "crops"
    margin: float = Field(default=1.0, gt=0, le=8)
    """How many times larger than its box a crop is."""
    square: bool = False
    """Both sides are as long as the box's longer one."""


class RoiAlign(Spec):
    """Samples each box from the level of a feature pyramid that suits its size."""

    kind: Literal["roi_align"] = "roi_align"
    maps: tuple[str, ...]
    """Outputs of the first network, from the finest to the coarsest."""
    side: PositiveInt


Arrays = dict[str, np.ndarray]
Tables = Callable[[Callable[[np.ndarray], Arrays], Progress], Arrays]


@dataclass(frozen=True)
class Stage:
    """The place of a later network in a pipeline: it runs on each box that those before it have found."""

    name: str
    regions: Crops | RoiAlign
    batch: int = 1
    """How many regions one run takes, one below the other, in its input and in its outputs."""
    count: int | None = None
    """How many regions a frame has, where that does not depend on what it shows."""
    tables: Tables | None = None
    """Makes arrays for the decoder, given the network as a function from a BGR crop to float outputs."""


@dataclass(frozen=True)
class Model:
    """What an importer returns. It leaves out whatever its file does not say."""

    graph: Graph
    preprocessing: Preprocessing | None = None
    head: Head | None = None
    classes: tuple[str, ...] | None = None
    parameters: int | None = None
    """How many values training set, where the graph cannot tell: weights, biases, batch-norm gains."""
    stages: tuple["Model", ...] = ()
    """The later networks of a pipeline, in running order. Each has its `stage`."""
    stage: Stage | None = None
