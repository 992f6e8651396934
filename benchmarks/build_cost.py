"""The time and peak memory of whole commands, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np

from dpuflow.graph import ops
from dpuflow.importers import import_model
from tests.needs import DATA

TINY = DATA / "models/cfg/yolov3-tiny.cfg"


def write_seeded_weights(cfg, path):
    """He-scaled filters and neutral batch norms, in Darknet's order."""
    graph, random = import_model(cfg, stand_in_weights=True).graph, np.random.default_rng(0)
    with path.open("wb") as file:
        np.array([0, 2, 0, 0, 0], "<i4").tofile(file)
        for node in graph.nodes:
            if isinstance(node.op, ops.Conv):
                filters, shape = node.op.out_channels, node.op.weights.values.shape
                normalized = any(isinstance(user.op, ops.ScaleShift) for user in graph.users[node.name])
                biases = random.normal(0, 0.1, filters)
                norm = np.repeat([1, 0, 1] if normalized else [], filters)
                weights = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, np.prod(shape))
                np.concatenate([biases, norm, weights]).astype("<f4").tofile(file)


def measure(label, *arguments):
    command = [sys.executable, "-m", "dpuflow", *map(str, arguments), "--json"]
    with TemporaryFile() as output, TemporaryFile() as errors:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=errors).pid, 0)
        wall = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{label} failed:\n{errors.read().decode()}")
        document = json.load(output)
    speed = (document[0] if isinstance(document, list) else document["summary"])["speed"]
    cpu, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"{label:20} {wall:8.1f} {cpu:8.1f} {memory:9.0f} {speed['reference_cycles']:17,}", flush=True)


def main():
    print(f"{'':20} {'wall s':>8} {'CPU s':>8} {'peak MiB':>9} {'reference cycles':>17}")
    with TemporaryDirectory() as scratch:
        weights, board = Path(scratch, "seeded.weights"), ("--board", "zcu104")
        write_seeded_weights(TINY, weights)
        measure("demo", "demo", "-o", Path(scratch, "demo"))
        options = ("--weights", weights, "--calib", DATA / "coco/calib", "-o", Path(scratch, "build"))
        measure("build yolov3-tiny", "build", TINY, *board, *options)
        measure("check yolov3-tiny", "check", "yolov3-tiny", *board)
        measure("check yolov4", "check", "yolov4", *board)


if __name__ == "__main__":
    main()
