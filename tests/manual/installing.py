"""Real installs that need no package index."""

import shutil
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests import needs

PROJECT = tomllib.loads((needs.ROOT / "pyproject.toml").read_text(encoding="utf-8"))
_NOT_IN_A_CLONE = shutil.ignore_patterns(".*", "__pycache__", "builds", "dist", "docs", "tests")


def clone_into(folder):
    shutil.copytree(needs.ROOT, folder, ignore=_NOT_IN_A_CLONE, dirs_exist_ok=True)


def link_packages(requirements, folder):
    """Gives `folder` our own copies of these packages and of all that they need, and no others."""
    folder.mkdir(parents=True, exist_ok=True)
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        package = distribution(requirement.name)
        tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        if missing := [name for name in tops if not (folder / name).exists()]:
            for name in missing:
                (folder / name).symlink_to(package.locate_file(name))
            link_packages(package.requires or (), folder)
    return folder


def with_dependencies(venv):
    """Fills a virtual environment with what a plain install would download."""
    version = "python{}.{}".format(*sys.version_info)
    link_packages(PROJECT["project"]["dependencies"], Path(venv, "lib", version, "site-packages"))


def offline_pip(folder):
    """The environment in which pip builds dpuflow with the backend that is installed here."""
    backend = link_packages(PROJECT["build-system"]["requires"], folder)
    # pip reads 0 as "do not isolate".
    return {
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_COMPILE": "0",
        "PYTHONPATH": str(backend),
    }
