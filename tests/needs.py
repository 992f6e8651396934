"""What some tests need beyond the package. A lack skips the test for users, and fails it in CI."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("DPUFLOW_TEST_DATA", ROOT.parent / "shared" / "data"))


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def data(relative):
    """A path among the real models and images, which are other people's and not in the repository."""
    if not (DATA / relative).exists():
        lacking(f"needs the reference data ({relative}); set DPUFLOW_TEST_DATA to its folder")
    return DATA / relative


def program(name, package):
    return shutil.which(name) or lacking(f"needs {name}, from Debian's {package}")


def file(path, remedy):
    return Path(path) if Path(path).exists() else lacking(f"needs {path}: {remedy}")


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return lacking(f"needs the Python package {name}")


def linter(name):
    return file(ROOT / ".tools/actionlint/bin" / name, "run .ci/install, which gets it from conda-forge")


def python36():
    return file(ROOT / ".tools/python36/bin/python", "run .ci/install, which gets it from conda-forge")
