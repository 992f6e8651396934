"""Board profiles, and the device that a build is made for."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from dpuflow.dpu.target import Target
from dpuflow.errors import InputError, suggestion
from dpuflow.model import Spec
from dpuflow.resources import data_folder
from dpuflow.settings import check_size, read_json, read_toml, validated

ASSUMED_CLOCK_MHZ = 300.0

Precision = Literal["fp32", "fp16", "int8"]

_ARGMAX = 1 << 30
# AMD's named targets as Vitis AI 3.0 defines them. In 2.5 the same ISA1 names lack the argmax bit.
_NAMED = {
    "DPUCZDX8G_ISA0_B4096_MAX_BG2": 0x1000020F6014407,
    "DPUCZDX8G_ISA1_B512": 0x101000056010200,
    "DPUCZDX8G_ISA1_B800": 0x101000056010201,
    "DPUCZDX8G_ISA1_B1024": 0x101000056010402,
    "DPUCZDX8G_ISA1_B1152": 0x101000056010203,
    "DPUCZDX8G_ISA1_B1600": 0x101000056010404,
    "DPUCZDX8G_ISA1_B2304": 0x101000056010405,
    "DPUCZDX8G_ISA1_B3136": 0x101000056010406,
    "DPUCZDX8G_ISA1_B4096": 0x101000056010407,
}
_FINGERPRINT = re.compile(r"(?:0x|DPUCZDX8G_\w+_(?=[0-9a-f]{16}$))?([0-9a-f]{8,16})", re.IGNORECASE)


def _fingerprint(value: object) -> int:
    if isinstance(value, dict):
        raise ValueError('a release needs quotes, as in "3.0" = "0x101000056010407"')
    match = _FINGERPRINT.fullmatch(hex(value) if isinstance(value, int) else str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is not a fingerprint, such as 0x101000056010407")
    try:
        return Target(int(match[1], 16)).fingerprint
    except InputError as error:
        raise ValueError(str(error)) from error


Fingerprint = Annotated[int, BeforeValidator(_fingerprint), PlainSerializer(hex)]
Cores = Annotated[int, Field(ge=1, le=64)]
Megahertz = Annotated[float, Field(ge=1, le=2000)]


class Dpu(Spec):
    cores: Cores
    clock_mhz: Megahertz
    fingerprint: Fingerprint | None = None
    releases: dict[str, Fingerprint] = Field(default_factory=dict)
    """The fingerprint of each Vitis AI release's board image."""
    default_release: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    pynq: bool = False
    """The DPU comes from a PYNQ overlay, and its runtime needs PYNQ's environment."""

    @model_validator(mode="after")
    def _names_one_dpu(self) -> Self:
        if (self.fingerprint is None) == (not self.releases):
            raise ValueError("give either a fingerprint or a table of releases")
        if (self.releases or self.default_release) and self.default_release not in self.releases:
            raise ValueError(f"default_release must be a key of the table of releases: {list(self.releases)}")
        return self


class Jetson(Spec):
    precisions: Annotated[tuple[Precision, ...], Field(min_length=1)]
    """The first is the default."""
    newest_tensorrt: tuple[int, int] | None = None
    """Of the last JetPack for this module, if its support has ended."""


class Cpu(Spec):
    precisions: Annotated[tuple[Literal["fp32", "int8"], ...], Field(min_length=1)]


class Power(Spec):
    rails: Annotated[tuple[str, ...], Field(min_length=1)]
    """Those to add up, named as `probe` lists them."""
    scope: Literal["board", "module", "chip", "cpu"]


class Profile(Spec):
    version: Literal[1] = 1
    description: str = ""
    dpu: Dpu | None = None
    jetson: Jetson | None = None
    cpu: Cpu | None = None
    startup: tuple[str, ...] = ()
    """Shell lines to run on the board before its Python."""
    power: Power | None = None
    """By default the rails are chosen by what the board has."""

    @model_validator(mode="after")
    def _names_one_device(self) -> Self:
        if [self.dpu, self.jetson, self.cpu].count(None) != 2:
            raise ValueError("needs exactly one of the tables [dpu], [jetson] and [cpu]")
        return self


class ArchFile(Spec):
    """AMD's arch.json."""

    target: str | None = None
    fingerprint: Fingerprint | None = None


@dataclass(frozen=True)
class Board:
    name: str
    target: Target
    cores: int
    clock_mhz: float
    release: str | None = None
    profile: Profile | None = None
    """None where only a target was given; the cores and the clock are then assumed."""

    kind: ClassVar[Literal["dpu"]] = "dpu"
    precisions: ClassVar[tuple[Precision, ...]] = ("int8",)


@dataclass(frozen=True)
class PortableBoard:
    """A device that runs ONNX: a Jetson on TensorRT, or a CPU on ONNX Runtime."""

    name: str
    kind: Literal["jetson", "cpu"]
    precisions: tuple[Precision, ...]
    profile: Profile | None = None


AnyBoard = Board | PortableBoard


def board_names() -> list[str]:
    return sorted(path.stem for path in data_folder("board_profiles").glob("*.toml"))


def load_board(name_or_file: str | Path) -> AnyBoard:
    """Takes a profile's name or file, with `@RELEASE` after it for another release than its default."""
    given, release = str(name_or_file).strip(), ""
    if "@" in given and not given.lower().endswith(".toml"):
        given, _, release = given.rpartition("@")
    path = _profile_path(given)
    profile = read_toml(path, Profile)
    dpu = profile.dpu
    releases = dpu.releases if dpu else {}
    if release and release not in releases:
        known = f"Choose from: {', '.join(releases)}." if releases else "It lists none."
        raise InputError(f"the board '{given}' has no release '{release}'. {known}")
    if dpu is None:
        precisions = tuple(
            own for table in (profile.jetson, profile.cpu) if table for own in table.precisions
        )
        return PortableBoard(path.stem, "jetson" if profile.jetson else "cpu", precisions, profile)
    chosen = release or dpu.default_release
    target = Target(dpu.fingerprint or dpu.releases[str(chosen)])
    name = path.stem if chosen == dpu.default_release else f"{path.stem}@{chosen}"
    return Board(name, target, dpu.cores, dpu.clock_mhz, chosen, profile)


def _profile_path(given: str) -> Path:
    if given.lower() in board_names():
        return data_folder("board_profiles") / f"{given.lower()}.toml"
    if given.lower().endswith(".toml"):
        return Path(given)
    if given.lower().endswith(".json"):
        raise InputError(f"{given}: an arch.json goes after --target; --board takes a profile")
    raise InputError(f"unknown board '{given}'. {suggestion(given.lower(), board_names())}")


def resolve_target(board: Board | None, target_option: str | Path | None) -> Target:
    """`target_option` is a fingerprint, one of AMD's target names or an arch.json, and beats the board."""
    if target_option is None:
        if board is None:
            raise InputError(f"say which board this is for: --board ({', '.join(board_names())}) or --target")
        return board.target
    given = str(target_option).strip()
    if given.lower().endswith(".json"):
        return _arch_target(Path(given), board)
    try:
        return _written_target(given, board)
    except ValueError as error:
        raise InputError(f"--target: {error}") from error


def choose_board(
    board_option: str | Path | AnyBoard | None, target_option: str | Path | None = None
) -> AnyBoard:
    """The board that --board and --target describe together."""
    board = load_board(board_option) if isinstance(board_option, str | Path) else board_option
    if isinstance(board, PortableBoard) and target_option is None:
        return board
    return choose_dpu(board, target_option)


def choose_precision(board: AnyBoard, asked: str | None) -> Precision:
    for precision in board.precisions:
        if asked is None or asked.strip().lower() == precision:
            return precision
    raise InputError(
        f"{board.name} has no precision '{asked}': it computes in {' or '.join(board.precisions)}"
    )


def choose_dpu(board_option: str | Path | AnyBoard | None, target_option: str | Path | None = None) -> Board:
    """As `choose_board`, where only a DPU will do."""
    board = load_board(board_option) if isinstance(board_option, str | Path) else board_option
    if isinstance(board, PortableBoard):
        raise InputError(
            f"the board '{board.name}' has no DPU" + (", so leave out --target" if target_option else "")
        )
    target = resolve_target(board, target_option)
    if board is None:
        return Board(target.name, target, cores=1, clock_mhz=ASSUMED_CLOCK_MHZ)
    return board if target == board.target else replace(board, target=target, release=None)


def _written_target(given: str, board: Board | None) -> Target:
    if _FINGERPRINT.fullmatch(given) or given[:1].isdigit():
        return Target(_fingerprint(given))
    name = given.upper()
    if (family := re.match(r"DPU[A-Z]{4}\d+[A-Z](?=_|$)", name)) and family[0] != "DPUCZDX8G":
        raise ValueError(f"'{given}' is a {family[0]}, and dpuflow serves only the DPUCZDX8G of Zynq boards")
    if name not in _NAMED:
        raise ValueError(f"'{given}' is no fingerprint, target or arch.json. {suggestion(name, _NAMED)}")
    target = Target(_NAMED[name])
    if board and board.target.isa == target.isa == 1 and not board.target.has_argmax:
        return Target(target.fingerprint & ~_ARGMAX)
    return target


def _arch_target(path: Path, board: Board | None) -> Target:
    check_size(path)
    try:
        document = read_json(path)
        if isinstance(document, dict) and "dcf" in document:
            raise ValueError("is from Vitis AI 1.2 or earlier. Give the fingerprint from `xdputil query`")
        arch = validated(document, ArchFile, path)
        name = (arch.target or "").strip()
        if not arch.fingerprint:
            if not name:
                raise ValueError('has neither a "fingerprint" nor a "target"')
            return _written_target(name, board)
        target = Target(arch.fingerprint)
        if name.upper() in _NAMED and Target(_NAMED[name.upper()]).name != target.name:
            raise ValueError(f"names {name}, and its fingerprint is that of a {target.name}; keep one")
        return target
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
