"""Reads an ONNX file and the weights that it keeps beside it."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.checker import ValidationError

from dpuflow.errors import InputError
from dpuflow.settings import read_bytes


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(read_bytes(path, onnx.checker.MAXIMUM_PROTOBUF))
    except DecodeError as error:
        raise InputError(f"{path}: is not an ONNX model, or is cut short") from error
    names = (name for node in model.graph.node for name in (node.name, *node.input, *node.output))
    # protobuf gives bytes for a name that is not text.
    if not model.graph.output or not model.opset_import or any(isinstance(name, bytes) for name in names):
        raise InputError(f"{path}: is not an ONNX model, or is cut short")
    try:
        # onnx refuses absolute paths, `..` and links, so nothing outside the folder is read.
        onnx.load_external_data_for_model(model, str(path.parent))
    except (ValidationError, OSError, ValueError) as error:
        raise InputError(
            f"{path}: cannot read its external data, which must be plain files in the model's folder: {error}"
        ) from error
    return model
