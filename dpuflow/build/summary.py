"""What a build or a check found. The manifest keeps it for later reports."""

from typing import Any

from dpuflow.model import Spec


class Rewrite(Spec):
    rule: str
    exact: bool
    summary: str
    layers: tuple[str, ...]


class HostLayer(Spec):
    layer: str
    reason: str


class LayerCost(Spec):
    layer: str
    cycles: int
    bound: str
    ddr_bytes: int


class Speed(Spec):
    """Of the DPU subgraphs alone. Nothing here is measured."""

    reference_cycles: int
    estimated_latency_ms: float
    estimated_fps: float
    """With all the board's cores busy."""
    activation_bytes: int
    layers: tuple[LayerCost, ...]
    """The costliest first."""


class Detections(Spec):
    in_float: int
    in_int8: int
    in_both: int
    mean_iou: float | None
    """Of those in both."""


class Agreement(Spec):
    """INT8, with the board's exact integers, against the float model before any approximation."""

    images: int
    detections: Detections | None = None
    same_top1: int | None = None


class Calibration(Spec):
    images: int
    downloaded: str | None
    """The name of the list that they came from, if they are not the user's."""


class StageSummary(Spec):
    """A later network of a pipeline. Its figures are for one run, which takes `batch` regions."""

    name: str
    batch: int
    summary: "Summary"


class Summary(Spec):
    parameters: int
    macs: int
    dpu_subgraphs: int
    rewrites: tuple[Rewrite, ...]
    host_layers: tuple[HostLayer, ...]
    speed: Speed | None
    """None for ISA0 code, which dpuflow can neither simulate nor time."""
    native_speed: Speed | None = None
    """What dpuflow's compiler would give, where AMD's made the code."""
    calibration: Calibration | None = None
    agreement: Agreement | None = None
    quantization: dict[str, Any] | None = None
    """The quantizer's report."""
    stages: tuple[StageSummary, ...] = ()
    """Where there are any, `agreement` is the whole pipeline's and the rest is the first network's."""
