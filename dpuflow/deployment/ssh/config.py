"""Turns what the user typed after --on into a destination, through ~/.ssh/config."""

import getpass
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from paramiko import SSHConfig, SSHException

from dpuflow.errors import InputError
from dpuflow.settings import read_text

_ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d{1,5}))?/?"
)
_SETTING = re.compile(r"\s*(\w+)[\s=]+(.*)")
_USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_DEEPEST_INCLUDE = 16
_SYNONYMS = {"true": "yes", "false": "no", "off": "no"}


@dataclass(frozen=True)
class Destination:
    host: str
    port: int
    user: str
    key_name: str
    """What known_hosts calls it."""
    known_hosts: list[Path]
    strictness: str
    identities: list[Path]
    identities_only: bool
    timeout: float
    proxy_command: str | None
    jumps: list[str]


def resolve(address: str) -> Destination:
    given = _ADDRESS.fullmatch(address.strip())
    if not given:
        # The address is not repeated, since it may hold a password.
        raise InputError(
            "a board's address is `local`, ssh://user@host:port or an alias in ~/.ssh/config. "
            "It takes no password: dpuflow asks for one"
        )
    name, path = given["ipv6"] or given["host"], Path.home() / ".ssh" / "config"
    typed = [f"{key} {given[key]}" for key in ("user", "port") if given[key]]
    try:
        own = SSHConfig.from_text("\n".join([*typed, *_lines(path)])).lookup(name)
        port, timeout = int(own.get("port", 22)), float(own.get("connecttimeout", 15))
        known_hosts = shlex.split(own.get("userknownhostsfile", "~/.ssh/known_hosts"))
    except (SSHException, ValueError, ImportError) as error:
        raise InputError(f"{path}: {error}") from error
    if not 0 < port < 1 << 16:
        raise InputError(f"{name}: there is no port {port}")
    host, jumps = own["hostname"], own.get("proxyjump", "none")
    strictness = own.get("stricthostkeychecking", "ask").lower()
    return Destination(
        host,
        port,
        own.get("user") or getpass.getuser(),
        own.get("hostkeyalias", host if port == 22 else f"[{host}]:{port}").lower(),
        [Path(os.devnull if file == "none" else file).expanduser() for file in known_hosts],
        _SYNONYMS.get(strictness, strictness),
        [Path(file).expanduser() for file in own.get("identityfile", _USUAL_KEYS)],
        own.get("identitiesonly", "no").lower() in ("yes", "true"),
        timeout,
        own.get("proxycommand"),
        [] if jumps.lower() == "none" else jumps.split(","),
    )


def _lines(path: Path, block: str = "Host *", depth: int = 0) -> Iterator[str]:
    """With what paramiko lacks done here: Include, and comments after a value."""
    if depth > _DEEPEST_INCLUDE:
        raise InputError(f"{path}: includes itself")
    for line in read_text(path).splitlines() if path.is_file() else []:
        setting = _SETTING.match(line)
        if not setting:
            continue
        key, value = setting[1].lower(), setting[2]
        value = value if key == "proxycommand" else re.sub(r"\s+#[^\"]*$", "", value)
        if key != "include":
            block = f"{key} {value}" if key in ("host", "match") else block
            yield f"{key} {value}"
            continue
        for pattern in shlex.split(value):
            for included in sorted(glob(str(Path.home() / ".ssh" / Path(pattern).expanduser()))):  # noqa: PTH207
                yield from _lines(Path(included), block, depth + 1)
                yield block  # The included file's last block ends with it.
