"""Reads ~/.ssh/config into lines that paramiko takes as OpenSSH would."""

import re
import shlex
from collections.abc import Iterator
from difflib import get_close_matches
from glob import glob
from os.path import expanduser
from pathlib import Path

from dpuflow.errors import InputError
from dpuflow.settings import check_size, read_text

_SETTING = re.compile(r"(\w+)(?:\s*=\s*|\s+)(\S.*)")
_OBEYED = {
    keyword.lower(): keyword
    for keyword in (
        *("Host", "Match", "Include", "HostName", "Port", "User", "IdentityFile", "IdentitiesOnly"),
        *("ProxyJump", "ProxyCommand", "HostKeyAlias", "UserKnownHostsFile", "StrictHostKeyChecking"),
        "ConnectTimeout",
    )
}
_LISTS = ("host", "match", "userknownhostsfile")
_UNSUPPORTED_CRITERIA = {"tagged", "localnetwork", "command", "sessiontype", "version"}
_NO_HOST = "Host !*"
_DEEPEST_INCLUDE = 16


def config_lines(path: Path, block: str = "Host *", depth: int = 0) -> Iterator[str]:
    """With what paramiko lacks done here: Include, quotes, and comments after a value."""
    if depth > _DEEPEST_INCLUDE:
        raise InputError(f"{path}: includes itself")
    for key, value in _settings(path):
        if key != "include":
            line = _line(key, value)
            block = line if key in ("host", "match") else block
            yield line
            continue
        for pattern in value:
            for included in sorted(glob(str(Path.home() / ".ssh" / expanduser(pattern)))):  # noqa: PTH111, PTH207
                yield from config_lines(Path(included), block, depth + 1)
                yield block  # The included file's last block ends with it.


def _line(key: str, words: list[str]) -> str:
    # paramiko would take a criterion that it does not know for true.
    if key == "match" and _UNSUPPORTED_CRITERIA & {word.lower().lstrip("!") for word in words}:
        return _NO_HOST
    return f"{key} {shlex.join(words) if key in _LISTS else ' '.join(words)}"


def _settings(path: Path) -> Iterator[tuple[str, list[str]]]:
    if not path.is_file():
        return
    check_size(path)
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        try:
            if not (setting := _SETTING.fullmatch(line)):
                raise ValueError("a line has a keyword, a space and a value")
            if (key := setting[1].lower()) in _OBEYED:
                yield key, [setting[2]] if key == "proxycommand" else _words(setting[2])
            elif meant := _misspelt(key):
                raise ValueError(f"unknown keyword '{setting[1]}'. Did you mean '{meant}'?")
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error


def _words(value: str) -> list[str]:
    """A comment starts only where a word would. A backslash stays, as in DOMAIN\\user."""
    words = []
    for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\\ |\S)+""", value):
        if word.startswith("#"):
            break
        words.append(re.sub(r""""([^"]*)"|'([^']*)'|\\( )""", r"\1\2\3", word))
    if not any(words):
        raise ValueError("the keyword has no value")
    return words


def _misspelt(key: str) -> str | None:
    """OpenSSH has a hundred other keywords. None is this close to one of ours, but for a version's digit."""
    swapped = [own for own in _OBEYED if sorted(own) == sorted(key)]
    nearest = swapped or get_close_matches(key, _OBEYED, n=1, cutoff=0.82)
    return _OBEYED[nearest[0]] if nearest and not key.endswith("2") else None
