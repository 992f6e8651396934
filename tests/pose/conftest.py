import pytest

from tests import needs
from tests.pose.parts import bracket


@pytest.fixture(scope="session")
def mesh_file(tmp_path_factory):
    needs.module("embreex")
    path = tmp_path_factory.mktemp("pièces") / "bracket.stl"
    bracket().export(path)
    return path


@pytest.fixture(scope="session")
def data(cli, mesh_file):
    """Four small scenes."""
    folder = mesh_file.with_name("data")
    outcome = cli("synth", mesh_file, "-o", folder, "--count", 4, "--size", "128x96", "--span", 0.5, 0.7)
    assert outcome.status == 0, outcome.stderr
    return folder
