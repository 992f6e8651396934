"""ONNX models in, with constants folded and feature maps turned to NHWC."""

from dataclasses import replace
from pathlib import Path

import onnx

from dpuflow.importers.onnx.convert import convert
from dpuflow.importers.onnx.decoding import cut_decoding
from dpuflow.importers.onnx.file import read_model
from dpuflow.importers.onnx.ultralytics import Metadata
from dpuflow.model import Model


def import_onnx(path: Path, size: tuple[int, int] | None = None, keep_decoding: bool = False) -> Model:
    """`size` is (width, height). YOLO box decoding becomes the model's head, unless it is to be kept."""
    model = import_proto(read_model(path), str(path), size, keep_decoding)
    return replace(model, graph=replace(model.graph, name=path.stem))


def import_proto(
    proto: onnx.ModelProto, name: str, size: tuple[int, int] | None = None, keep_decoding: bool = False
) -> Model:
    metadata = Metadata(proto, name)
    model = Model(convert(proto, name, size or metadata.size))
    if not keep_decoding and (cut := cut_decoding(model.graph)):
        model = Model(cut[0], head=cut[1])
    return metadata.describe(model)
