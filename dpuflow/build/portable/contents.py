"""The contents of a build for a Jetson or a CPU."""

from pathlib import Path
from typing import Any

import onnx
from dpuflow_remote.boxes import Thresholds
from dpuflow_remote.plan import Plan

from dpuflow.boards import PortableBoard, Precision
from dpuflow.build.agreement import compare
from dpuflow.build.describe import count_macs, count_parameters
from dpuflow.build.flow import Source
from dpuflow.build.folder import Contents, npz
from dpuflow.build.inputs import Images
from dpuflow.build.manifest import FLOAT, IMPLICIT, PORTABLE, TEST_TENSORS
from dpuflow.build.portable import tensorrt
from dpuflow.build.portable.int8 import Int8, quantize
from dpuflow.build.portable.reference import reference_tensors
from dpuflow.build.summary import Calibration, Rewrite, Summary
from dpuflow.errors import InputError
from dpuflow.exporters.onnx import export_onnx
from dpuflow.images import Samples
from dpuflow.plan import check_model, make_onnx_plan
from dpuflow.plan.local import Runnable
from dpuflow.progress import Progress, step

RUNTIMES = {"jetson": "tensorrt", "cpu": "onnxruntime"}


def build_portable(
    source: Source, board: PortableBoard, precision: Precision, images: Images | None, progress: Progress
) -> Contents:
    """`images` calibrate INT8. At other precisions they are optional, and only compared."""
    model, is_jetson = source.model, board.kind == "jetson"
    exported, paths = _exported(source, board), images.paths if images else []
    files, summary = {FLOAT: exported.SerializeToString()}, _summary(source)
    settings: dict[str, Any] = {"precision": precision}
    if is_jetson:
        exported, settings["batches"] = tensorrt.batched(exported, model.graph)
    files[PORTABLE] = exported.SerializeToString()
    if images and precision == "int8":
        int8 = _int8(source, exported, paths, is_jetson, progress)
        if is_jetson:
            files[IMPLICIT] = files[PORTABLE]
            settings["implicit"] = {"file": IMPLICIT, **tensorrt.implicit_int8(exported, int8)}
        files[PORTABLE] = int8.onnx.SerializeToString()
        calibration = Calibration(images=len(paths), downloaded=images.downloaded)
        summary = summary.model_copy(update={"calibration": calibration, "quantization": int8.report})
    plan = make_onnx_plan(model, PORTABLE, "tensorrt" if is_jetson else "onnx", **settings)
    float_plan = make_onnx_plan(model, FLOAT)
    exact, device = (
        Runnable(Plan(*float_plan), onnx=files[FLOAT]),
        Runnable(Plan(*plan), onnx=files[PORTABLE]),
    )
    with step(progress, "Verifying"):
        engines = [own.open_engine(own.plan.network[0], own.plan) for own in (exact, device)]
        files[TEST_TENSORS] = npz(reference_tensors(model, engines[0], engines[1], precision))
    if paths and precision != "fp32":
        agreement = compare(
            exact.interpreter(Thresholds()), device.interpreter(Thresholds()), paths, progress
        )
        summary = summary.model_copy(update={"agreement": agreement})
    return Contents(files, plan.document, float_plan.document, RUNTIMES[board.kind], summary)


def check_portable(source: Source, board: PortableBoard) -> Summary:
    """The model must have a valid ONNX form, whose operators the board's runtime has."""
    onnx.checker.check_model(_exported(source, board), full_check=True)
    return _summary(source)


def _exported(source: Source, board: PortableBoard) -> onnx.ModelProto:
    if source.is_quantized:
        raise InputError(
            f"{source.model.graph.name}: is quantized for a DPU, and '{board.name}' needs the float model"
        )
    exported = export_onnx(source.model.graph)
    tensorrt.require_operators(exported, source.model.graph, board)
    return exported


def _int8(
    source: Source, exported: onnx.ModelProto, paths: list[Path], is_jetson: bool, progress: Progress
) -> Int8:
    model = source.model
    samples = Samples(paths, model.graph.inputs[0], check_model(model)[0])
    return quantize(model, exported, samples, is_jetson, progress)


def _summary(source: Source) -> Summary:
    return Summary(
        parameters=count_parameters(source.imported),
        macs=count_macs(source.imported.graph),
        dpu_subgraphs=0,
        rewrites=tuple(Rewrite(**applied._asdict()) for applied in source.rewrites),
        host_layers=(),
        speed=None,
    )
