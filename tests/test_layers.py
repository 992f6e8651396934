"""Data flows one way through the packages."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import dpuflow


def imported_parts(file, parts):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}.".split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "dpuflow" and name[1] in parts)


def import_order(root):
    """Of the packages and modules right below `root`, whose __init__ is the API above them all."""
    files = {file: Path(file.relative_to(root).parts[0]).stem for file in root.rglob("*.py")}
    needs = {part: set() for part in files.values()}
    for file, part in files.items():
        needs[part] |= set(imported_parts(file, needs)) - {part}
    return list(TopologicalSorter(needs).static_order())


def test_no_packages_import_each_other():
    order = import_order(Path(dpuflow.__file__).parent)
    assert order.index("graph") < order.index("quantizer") < order.index("build") < order.index("cli")


def test_a_cycle_is_found(tmp_path):
    (tmp_path / "early").mkdir()
    (tmp_path / "early" / "step.py").write_text("def run():\n    from dpuflow import late\n")
    (tmp_path / "late.py").write_text("import dpuflow.early.step\n")
    with pytest.raises(CycleError):
        import_order(tmp_path)
