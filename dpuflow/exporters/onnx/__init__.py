"""A graph as a float ONNX model, which is also how dpuflow computes in float."""

from dpuflow.exporters.onnx.model import FloatRunner, export_onnx

__all__ = ["FloatRunner", "export_onnx"]
