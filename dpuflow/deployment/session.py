"""One visit to a board: log in, take its lock, set it up, upload, and start the runner."""

import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dpuflow_remote import Prediction
from dpuflow_remote.agent.arrays import as_prediction, unpack_arrays
from dpuflow_remote.boxes import Thresholds
from dpuflow_remote.plan import Arrays, Plan
from dpuflow_remote.system import wrong_dpu

from dpuflow.boards import Profile, board_names, load_board
from dpuflow.build import Build
from dpuflow.deployment import launch, messages
from dpuflow.deployment.access import LOCAL, Access
from dpuflow.deployment.agent import Agent
from dpuflow.deployment.package import Content, digest_and_size, package_contents, short_name
from dpuflow.deployment.soundness import fits_model
from dpuflow.errors import CheckFailed, InputError
from dpuflow.progress import Progress, step

CACHE = ".cache/dpuflow"
"""Under the login's home on the board."""
_CHUNK = 1 << 18
_LONGEST_OPENING = 2 * 3600
"""TensorRT builds its engine then."""


@dataclass(frozen=True)
class Session:
    agent: Agent
    facts: messages.Facts
    progress: Progress
    scratch: Path | None
    """Stands in for the board's cache folder on this machine."""

    @property
    def is_local(self) -> bool:
        return self.scratch is not None

    def upload(self, what: str, folder: str, files: Mapping[str, Content], is_package: bool) -> str:
        """Sends the files whose hashes the board lacks. Gives the folder's full name there."""
        listed = {name: digest_and_size(content) for name, content in files.items()}
        self.agent.send("offer", folder=folder, files=listed, package=is_package)
        wanted = self.agent.expect(messages.Wanted)
        if not wanted.names <= set(files):
            raise self.agent.nonsense("it asks for a file that was not offered")
        done, total = 0, sum(listed[name][1] for name in wanted.names)
        for name in sorted(wanted.names):
            for chunk in _chunks(files[name]):
                self.agent.raise_pending()
                self.agent.send("chunk", chunk, name=name)
                done += len(chunk)
                if not self.is_local:
                    self.progress(f"Uploading {what} (kB)", done // 1000, total // 1000)
        self.agent.send("commit", flush=bool(wanted.names) and not self.is_local)
        self.agent.expect(messages.Done)
        return wanted.folder

    def install(self, build: Build, plan: Plan, folder: str | None = None) -> str:
        """Uploads the build's package, unless the board has another DPU."""
        manifest, dpu = build.manifest, self.facts.system.dpu
        if manifest.target and dpu and not self.is_local:
            built = manifest.target.fingerprint
            if int(dpu.fingerprint, 16) not in (0, built):
                raise CheckFailed(f"{self.agent.host}: {wrong_dpu(hex(built), dpu.fingerprint)}")
        name = short_name(manifest.name, manifest.board.name, manifest.precision, *map(str, manifest.size))
        files = package_contents(build, plan, self.facts.system.machine == "aarch64" and not self.is_local)
        return self.upload("the model", folder or f"{self.scratch or CACHE}/packages/{name}", files, True)

    def start_runner(self, build: Build, folder: str) -> None:
        exact = self.is_local and build.manifest.target
        module = "dpuflow.deployment.exact" if exact else "dpuflow_remote.agent.worker"
        self.agent.send("spawn", module=module, folder=folder)

    def open_models(self, thresholds: Thresholds, workers: int, batch: int, threads: int) -> messages.Ready:
        with step(self.progress, "Loading the model and checking its test outputs"):
            options = {"workers": workers, "batch": batch, "threads": threads}
            self.agent.send("job", b"", job="open", thresholds=thresholds._asdict(), **options)
            return self.agent.expect(messages.Ready, wait=_LONGEST_OPENING)

    def arrays(self, layout: messages.Layout, payload: bytes) -> Arrays:
        try:
            return unpack_arrays(layout, payload)
        except ValueError as error:
            raise self.agent.nonsense(str(error)) from error

    def prediction(self, plan: Plan, arrays: Arrays, seconds: dict[str, float]) -> Prediction:
        try:
            found = as_prediction(arrays, seconds)
        except TypeError as error:
            raise self.agent.nonsense("a prediction has other fields") from error
        if not fits_model(found, plan):
            raise self.agent.nonsense("a prediction does not fit the model")
        return found


def _chunks(content: Content) -> Iterator[bytes]:
    """At least one, so that an empty file is made too."""
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        yield file.read(_CHUNK)
        yield from iter(lambda: file.read(_CHUNK), b"")


@contextmanager
def open_session(host: str, access: Access, build: Build | None, progress: Progress) -> Iterator[Session]:
    """Nothing of ours runs on the board once the block has ended."""
    profile = _profile(access, build)
    with ExitStack() as stack:
        if host == LOCAL:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dpuflow-")))
            agent = stack.enter_context(_closing(_local_agent(access, stack)))
            agent.expect(messages.Hello)
        else:
            scratch, agent = None, _board_agent(host, access, build, profile, stack)
        power = profile.power if profile else None
        agent.send(
            "start",
            lock=host != LOCAL,
            patience=access.patience,
            overlay=access.overlay,
            max_performance=access.max_performance,
            rails=power.rails if power else (),
        )
        facts = agent.expect(messages.Facts)
        yield Session(
            agent, facts.model_copy(update={"scope": power.scope}) if power else facts, progress, scratch
        )


def _profile(access: Access, build: Build | None) -> Profile | None:
    """Start-up lines are commands, so they come from the user or from dpuflow, and never from a build."""
    if access.profile:
        return load_board(access.profile).profile
    name = build.manifest.board.name.partition("@")[0] if build else None
    return load_board(name).profile if name and name in board_names() else None


def _local_agent(access: Access, stack: ExitStack) -> Agent:
    if access.overlay or access.sudo:
        raise InputError("--overlay and --sudo are for a board that is reached over SSH, and not for `local`")
    return Agent(launch.start_here(access, stack), LOCAL, access.patience, lambda: None)


def _board_agent(
    host: str, access: Access, build: Build | None, profile: Profile | None, stack: ExitStack
) -> Agent:
    from dpuflow.deployment.ssh import log_in

    login = log_in(host, access, stack)

    def start(as_root: bool) -> tuple[Agent, messages.Hello]:
        link = launch.start_over_ssh(login, host, access, profile.startup if profile else (), as_root)
        agent = stack.enter_context(_closing(Agent(link, host, access.patience, login.transport.close)))
        return agent, agent.expect(messages.Hello)

    as_root = bool(access.overlay or access.max_performance) if access.sudo is None else access.sudo
    agent, hello = start(as_root)
    uses_dpu = build is None or build.manifest.target is not None
    if uses_dpu and hello.dpu_needs_root and not hello.root and access.sudo is None:
        agent.close()
        agent, _ = start(as_root=True)
    return agent


@contextmanager
def _closing(agent: Agent) -> Iterator[Agent]:
    try:
        yield agent
    finally:
        failure = agent.close()
    if failure:
        raise failure
