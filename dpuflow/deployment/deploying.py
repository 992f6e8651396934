"""Puts a build's standalone package in a folder or on a board, and predicts with one on a board."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from dpuflow_remote import Camera, Prediction
from dpuflow_remote.agent.arrays import camera_list, pack_arrays
from dpuflow_remote.agent.store import package_files
from dpuflow_remote.boxes import Thresholds
from dpuflow_remote.plan import Arrays, Plan, load_plan

from dpuflow.build import Build, open_build
from dpuflow.deployment import messages
from dpuflow.deployment.access import LOCAL, USUAL_ACCESS, Access, printable
from dpuflow.deployment.package import package_contents, short_name
from dpuflow.deployment.session import Session, open_session
from dpuflow.errors import InputError
from dpuflow.evaluation.local import FOR_VIEWING
from dpuflow.folders import replacing
from dpuflow.progress import Progress, silent


def as_build(build: Build | str | Path) -> tuple[Build, Plan]:
    build = build if isinstance(build, Build) else open_build(build)
    return build, load_plan(build.folder)


def write_package(build: Build | str | Path, output: str | Path) -> Path:
    files = package_contents(*as_build(build), for_aarch64=True)
    with replacing(Path(output), _wholly_ours) as folder:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    return Path(output)


def _wholly_ours(folder: Path) -> set[str]:
    ours = {Path(name) for name in package_files(folder)}
    found = {path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()}
    return {path.parts[0] for path in ours} - {path.parts[0] for path in found - ours}


def deploy(
    build: Build | str | Path,
    on: str,
    folder: str | None = None,
    access: Access = USUAL_ACCESS,
    progress: Progress = silent,
) -> str:
    """Leaves the package in `folder`, under the login's home, and checks it there. Gives its full name."""
    build, plan = as_build(build)
    if on == LOCAL:
        raise InputError("to deploy on this machine, give a folder with -o in place of --on local")
    given = f"dpuflow/{short_name(build.manifest.name)}" if folder is None else folder
    with open_session(on, access, build, progress) as session:
        place = session.install(build, plan, f"{given or '.'}/".removeprefix("~/") or ".")
        session.start_runner(build, place)
        session.open_models(FOR_VIEWING, workers=1, batch=1, threads=1)
    return printable(place)


class BoardModel:
    """Predicts on a board, one frame at a time."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self.plan = plan
        self.classes = plan.classes
        self._session = session

    def predict(self, frame: np.ndarray, camera: Camera | None = None) -> Prediction:
        return self._session.prediction(self.plan, *self._ask("predict", frame, [], camera))

    def trace(self, frame: np.ndarray) -> Arrays:
        """The tensors at the engines' edges."""
        steps = [step for step in self.plan.network if step["step"] == "engine"]
        names = [name for step in steps for name in (*step["inputs"], *step["outputs"])]
        values, _ = self._ask("trace", frame, names)
        if {name: own.shape for name, own in values.items()} != {
            n: self.plan.tensors[n].shape for n in names
        }:
            raise self._session.agent.nonsense("its tensors are not the model's")
        return values

    def _ask(
        self, job: str, frame: np.ndarray, names: list[str], camera: Camera | None = None
    ) -> tuple[Arrays, dict[str, float]]:
        layout, payload = pack_arrays({"frame": frame})
        self._session.agent.send(
            "job", payload, job=job, arrays=layout, names=names, camera=camera_list(camera)
        )
        answer, payload = self._session.agent.receive(messages.Arrays)
        return self._session.arrays(answer.arrays, payload), answer.seconds


@contextmanager
def open_on_board(
    build: Build | str | Path,
    on: str,
    thresholds: Thresholds = FOR_VIEWING,
    access: Access = USUAL_ACCESS,
    progress: Progress = silent,
) -> Iterator[BoardModel]:
    build, plan = as_build(build)
    with open_session(on, access, build, progress) as session:
        session.start_runner(build, session.install(build, plan))
        session.open_models(thresholds, workers=1, batch=1, threads=session.facts.system.cpu_cores)
        yield BoardModel(session, plan)
