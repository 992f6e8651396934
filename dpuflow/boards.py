"""Board profiles, and the DPU that a build is made for."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from dpuflow.dpu.target import Target
from dpuflow.errors import InputError, suggestion
from dpuflow.model import Spec
from dpuflow.resources import data_folder
from dpuflow.settings import read_text, read_toml, validated

ASSUMED_CLOCK_MHZ = 300.0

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


class Dpu(Spec):
    cores: Annotated[int, Field(ge=1)]
    clock_mhz: Annotated[float, Field(ge=1, le=2000)]
    fingerprint: Fingerprint | None = None
    releases: dict[str, Fingerprint] = Field(default_factory=dict)
    """The fingerprint of each Vitis AI release's board image."""
    default_release: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None

    @model_validator(mode="after")
    def _names_one_dpu(self) -> Self:
        if (self.fingerprint is None) == (not self.releases):
            raise ValueError("give either a fingerprint or a table of releases")
        if (self.releases or self.default_release) and self.default_release not in self.releases:
            raise ValueError("default_release must be a key of the table of releases")
        return self


class Profile(Spec):
    version: Literal[1] = 1
    description: str = ""
    dpu: Dpu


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


def board_names() -> list[str]:
    return sorted(path.stem for path in data_folder("board_profiles").glob("*.toml"))


def load_board(name_or_file: str | Path) -> Board:
    """Takes a profile's name or file, with `@RELEASE` after it for another release than its default."""
    given, release = str(name_or_file).strip(), ""
    if "@" in given and not given.lower().endswith(".toml"):
        given, _, release = given.rpartition("@")
    path = _profile_path(given)
    profile = read_toml(path, Profile)
    dpu = profile.dpu
    if release and release not in dpu.releases:
        known = f"Choose from: {', '.join(dpu.releases)}." if dpu.releases else "It lists none."
        raise InputError(f"the board '{given}' has no release '{release}'. {known}")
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
            raise InputError(f"say which DPU this is for: --board ({', '.join(board_names())}) or --target")
        return board.target
    given = str(target_option).strip()
    if given.lower().endswith(".json"):
        return _arch_target(Path(given), board)
    try:
        return _written_target(given, board)
    except ValueError as error:
        raise InputError(f"--target: {error}") from error


def choose_board(board_option: str | Path | Board | None, target_option: str | Path | None = None) -> Board:
    """The board that --board and --target describe together."""
    board = load_board(board_option) if isinstance(board_option, str | Path) else board_option
    target = resolve_target(board, target_option)
    if board is None:
        return Board(target.name, target, cores=1, clock_mhz=ASSUMED_CLOCK_MHZ)
    return board if target == board.target else replace(board, target=target, release=None)


def _written_target(given: str, board: Board | None) -> Target:
    if _FINGERPRINT.fullmatch(given) or given[:1].isdigit():
        return Target(_fingerprint(given))
    name = given.upper()
    if name not in _NAMED:
        raise ValueError(f"'{given}' is no fingerprint, target or arch.json. {suggestion(name, _NAMED)}")
    target = Target(_NAMED[name])
    if board and board.target.isa == target.isa == 1 and not board.target.has_argmax:
        return Target(target.fingerprint & ~_ARGMAX)
    return target


def _arch_target(path: Path, board: Board | None) -> Target:
    try:
        arch = validated(json.loads(read_text(path)), ArchFile, path)
        if arch.fingerprint:
            return Target(arch.fingerprint)
        if arch.target is None:
            raise ValueError('has neither a "fingerprint" nor a "target"')
        return _written_target(arch.target.strip(), board)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
