"""Quantizes one ONNX model with AMD Quark, with CLE. It runs in Quark's own environment.

Usage: python quark_peer.py FLOAT.onnx IMAGES.npy OUT.onnx CONFIGURATION. The CPU seconds go to OUT.seconds.
"""

import copy
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader
from quark.onnx import ModelQuantizer
from quark.onnx.quantization.config import Config, get_default_config


class Reader(CalibrationDataReader):
    def __init__(self, name, images):
        self.feeds = ({name: image[None]} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def main(source, images, result, configuration):
    torch.set_num_threads(1)
    settings = copy.deepcopy(get_default_config(configuration))
    settings.include_cle = True
    reader = Reader(onnx.load(source).graph.input[0].name, np.load(images))
    start = time.process_time()
    ModelQuantizer(Config(global_quant_config=settings)).quantize_model(source, result, reader)
    Path(result).with_suffix(".seconds").write_text(f"{time.process_time() - start:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
