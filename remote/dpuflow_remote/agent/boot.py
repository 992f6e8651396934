"""The first code to run on a board: it makes the sources that came over the link importable."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Dict, Optional


class _FromMemory:
    def __init__(self, sources: Dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=self._is_package(name)) if name in self._sources else None

    def _is_package(self, name: str) -> bool:
        return any(other.startswith(name + ".") for other in self._sources)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._sources[module.__name__], module.__name__, "exec"), module.__dict__)


def start(sources: Dict[str, str]) -> None:
    sys.meta_path.insert(0, _FromMemory(sources))
    from dpuflow_remote.agent.supervisor import main

    main()
