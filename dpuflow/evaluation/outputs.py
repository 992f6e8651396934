"""Which files `--detections` and `--dump` may take the place of."""

from pathlib import Path

from dpuflow_remote.decoders import given_by
from dpuflow_remote.plan import load_plan

from dpuflow.build import Build
from dpuflow.errors import InputError
from dpuflow.evaluation.tasks import TASKS
from dpuflow.folders import TENSORS_OPENING, check_replaceable_file


def check_detections_file(path: Path, build: Build) -> None:
    task = TASKS.get(given_by(load_plan(build.folder)))
    if not (task and task.results):
        raise InputError(f"{build.folder}: is no detector, so --detections has nothing to write")
    check_replaceable_file(path, rb'\[{"image_id"|\[]|scene_id,im_id', "detections")


def check_dump_file(path: Path, build: Build) -> None:
    if path.suffix != ".npz":
        raise InputError(f"{path}: the name of a dump must end in .npz")
    if path.resolve() in {(build.folder / name).resolve() for name in build.manifest.files}:
        raise InputError(f"{path}: is part of the build; choose another name")
    check_replaceable_file(path, TENSORS_OPENING, "a dump of tensors")
