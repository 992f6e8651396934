"""yolov3-tiny-aix2022 over SSH: its detections on a virtual DPU board against `eval`, and a CPU build."""

import json
import os
import sys
import tempfile
from pathlib import Path

from dpuflow import bench, build_model, evaluate
from dpuflow.evaluation.metrics import coco_results
from tests import needs
from tests.virtual_board import sysfs
from tests.virtual_board.machine import VirtualBoard, write

MODEL = needs.DATA / "models/yolov3-tiny-aix2022/yolov3-tiny-aix2022.cfg"
IMAGES, LABELS = needs.DATA / "retail/val", needs.DATA / "retail/instances_val.json"


def compare(title, build, board, home):
    write(home / ".ssh", {"config": board.config("lab"), "known_hosts": f"lab {board.host_key}"})
    try:
        result = bench(build, "lab", IMAGES, LABELS, streams=(2,), detections=home / "found.json")
    finally:
        board.stop()
    here, there = evaluate(build, IMAGES, LABELS), json.loads((home / "found.json").read_text())
    same = there == coco_results(here.dataset, here.predictions)
    print(
        f"{title}: {len(there)} detections, {'the same as' if same else 'NOT the same as'} eval's; "
        f"AP {result.accuracy.scores['ap']} against {here.scores['ap']}; "
        f"{result.runs[0].fps:.1f} FPS ({result.runs[0].kind})",
        *result.notes,
        sep="\n  ",
        flush=True,
    )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        home, calib = Path(scratch), needs.DATA / "retail/calib"
        os.environ["HOME"] = scratch
        os.environ.pop("SSH_AUTH_SOCK", None)
        dpu, cpu = (
            build_model(MODEL, board, calib=calib, output=home / board) for board in ("zcu104", "cpu")
        )
        compare("DPU", dpu, VirtualBoard("dropbear", sys.executable, sysfs.zcu104(), dpu=True), home)
        compare("CPU", cpu, VirtualBoard("sshd", sys.executable), home)


if __name__ == "__main__":
    main()
