"""Turns what the user typed after --on into a destination, through ~/.ssh/config."""

import getpass
import os
import re
import shlex
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from paramiko import SSHConfig, SSHException

from dpuflow.deployment.access import LOCAL
from dpuflow.deployment.ssh.config_file import config_lines
from dpuflow.errors import InputError

_ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d{1,5}))?/?"
)
_USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_USUAL_TIMEOUT = 15
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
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
    near_alias: str | None
    """What was probably meant, if no host has the name that was typed."""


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
    lines = list(config_lines(path))
    try:
        own = SSHConfig.from_text("\n".join([*typed, *lines])).lookup(name)
        port, timeout = int(own.get("port", 22)), _seconds(own.get("connecttimeout", "none"))
    except (SSHException, ValueError, ImportError) as error:
        raise InputError(f"{path}: {error}") from error
    if not 0 < port < 1 << 16:
        raise InputError(f"{name}: there is no port {port}")
    host, user = own["hostname"], own.get("user") or getpass.getuser()
    # Of the two ways through a gateway, the first in the file counts.
    proxy = next(({key: own[key]} for key in own if key in ("proxyjump", "proxycommand")), {})
    jumps, strictness = proxy.get("proxyjump", "none"), own.get("stricthostkeychecking", "ask").lower()
    tokens = {
        "d": Path.home(),
        "h": host,
        "k": own.get("hostkeyalias", name),
        "n": name,
        "p": port,
        "r": user,
    }
    known_hosts = shlex.split(own.get("userknownhostsfile", "~/.ssh/known_hosts"))
    return Destination(
        host,
        port,
        user,
        own.get("hostkeyalias", host if port == 22 else f"[{host}]:{port}").lower(),
        [
            _file(re.sub("%(.)", lambda token: str(tokens.get(token[1], token[1])), own))
            for own in known_hosts
        ],
        _SYNONYMS.get(strictness, strictness),
        [_file(file) for file in own.get("identityfile", _USUAL_KEYS)],
        own.get("identitiesonly", "no").lower() in ("yes", "true"),
        timeout,
        proxy.get("proxycommand"),
        [] if jumps.lower() == "none" else jumps.split(","),
        _near_alias(name, lines) if host == name else None,
    )


def _seconds(text: str) -> float:
    if not re.fullmatch(r"none|(\d{1,5}[smh]?){1,3}", text.lower()):
        raise ValueError(f"ConnectTimeout takes a time such as 10 or 1m30s, and not '{text}'")
    parts = re.findall(r"(\d+)([smh]?)", text.lower())
    return min(sum(int(count) * _UNITS[unit] for count, unit in parts), 86400) or _USUAL_TIMEOUT


def _file(name: str) -> Path:
    return Path(os.devnull if name == "none" else os.path.expanduser(os.path.expandvars(name)))  # noqa: PTH111


def _near_alias(name: str, lines: list[str]) -> str | None:
    aliases = [alias for line in lines if line.startswith("host ") for alias in line.split()[1:]]
    known = {
        alias.lower(): alias for alias in (LOCAL, *aliases) if _ADDRESS.fullmatch(alias) and alias != name
    }
    return next((known[own] for own in get_close_matches(name.lower(), known, n=1)), None)
