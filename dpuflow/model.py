"""A trained model: its graph, how pictures go in, and what its outputs mean."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

from dpuflow.graph import Graph


class Spec(BaseModel):
    """Part of a recipe or a manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Preprocessing(Spec):
    """The network sees `(pixel - mean) / std`, with pixels from 0 to 255 in `channels` order."""

    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    fit: Literal["stretch", "letterbox"] = "stretch"
    fill: float = 127.5
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)


class YoloScale(Spec):
    """One [yolo] or [region] section. Anchors are in pixels of the network's input."""

    anchors: tuple[tuple[float, float], ...]
    scale_xy: float = 1.0
    new_coords: bool = False
    """Darknet's `new_coords=1`. The outputs are still logits: the importer drops the last logistic."""


class YoloHead(Spec):
    """Darknet's head. Scale k decodes output k: anchors x (x, y, w, h, object, classes) channels."""

    kind: Literal["yolo"] = "yolo"
    classes: int
    scales: tuple[YoloScale, ...]
    softmax: bool = False


class RawHead(Spec):
    """The outputs as they are."""

    kind: Literal["raw"] = "raw"


Head = YoloHead | RawHead


@dataclass(frozen=True)
class Model:
    """What an importer returns. It leaves out whatever its file does not say."""

    graph: Graph
    preprocessing: Preprocessing | None = None
    head: Head | None = None
    classes: tuple[str, ...] | None = None
