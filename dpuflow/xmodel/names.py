"""Keeps tensor names apart for VART, which takes the first tensor whose name contains the one it wants."""

import re
from collections.abc import Iterable, Sequence
from itertools import count, permutations

_TAG = re.compile(r"__edge\d+_$")


def safe_names(groups: Iterable[Sequence[str]]) -> dict[str, str]:
    """New names for every group (a subgraph's inputs, or its outputs) in which one name contains another."""
    renamed: dict[str, str] = {}
    groups = list(groups)
    taken = " ".join(name for group in groups for name in group)
    tags = (tag for number in count() if (tag := f"__edge{number}_") not in taken)
    # A tag can itself cause a clash in another group that shares the tensor.
    while clashing := next((group for group in groups if _needs_tags(group, renamed)), None):
        renamed |= {name: name + next(tags) for name in clashing if name not in renamed}
    return renamed


def _needs_tags(group: Sequence[str], renamed: dict[str, str]) -> bool:
    untagged = [name for name in group if name not in renamed]
    names = [renamed.get(name, name) for name in group]
    return bool(untagged) and (
        any(map(_TAG.search, untagged)) or any(a in b for a, b in permutations(names, 2))
    )


def graph_name(name_in_file: str) -> str:
    return _TAG.sub("", name_in_file)
