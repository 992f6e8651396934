import shutil

import numpy as np
import pytest

from tests import needs

INPUT = "in/quant_conv2d_input"


def test_every_subgraph_runs_from_its_own_inputs(cli, tmp_path):
    folder = needs.data("xmodels/conv1d_imu")
    result = cli(
        "simulate",
        folder / "compiled.xmodel",
        "--inputs",
        folder / "golden.npz",
        "-o",
        tmp_path / "é.NPZ",
        "--json",
    )
    assert result.json()["dpu_subgraphs"] == 2
    assert "Simulating" in result.stderr
    np.testing.assert_equal(dict(np.load(tmp_path / "é.NPZ")), dict(np.load(folder / "golden.npz")))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"quant_conv2d_input": np.zeros((1, 32, 32, 3), np.int8)}, f"no array '{INPUT}'"),
        ({INPUT: np.zeros((1, 32, 32, 3), np.float32)}, "must be int8 (1, 32, 32, 3), and is float32"),
        ({INPUT: np.zeros((1, 3, 32, 32), np.int8)}, "and is int8 (1, 3, 32, 32)"),
        ({INPUT: np.zeros(1 << 20, np.int8)}, "far larger"),
        ({INPUT: np.array([print])}, "not an .npz of numbers"),
        ({}, "empty"),
    ],
)
def test_unfit_inputs_are_refused(cli, tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    xmodel = needs.data("xmodels/cifar_vgg/compiled.xmodel")
    result = cli("simulate", xmodel, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert result.status == 2
    assert "in.npz: " in result.stderr and message in result.stderr
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize(
    ("xmodel", "inputs", "output", "message"),
    [
        ("cifar_vgg/compiled", "absent.npz", "out.npz", "absent.npz: No such file"),
        ("cifar_vgg/compiled", "cut.npz", "out.npz", "cut.npz: it is damaged"),
        ("cifar_vgg/compiled", "golden.npz", "golden.npz", "is also an input"),
        ("cifar_vgg/compiled", "golden.npz", "model.xmodel", "ends in .npz"),
        ("conv1d_imu/quantized", "golden.npz", "out.npz", "no machine code"),
        ("isa0_lenet_mnist/compiled", "golden.npz", "out.npz", "only ISA1"),
    ],
)
def test_unfit_files_are_refused(cli, tmp_path, xmodel, inputs, output, message):
    shutil.copy(needs.data("xmodels/cifar_vgg/golden.npz"), tmp_path)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "golden.npz").read_bytes()[:999])
    result = cli(
        "simulate",
        needs.data(f"xmodels/{xmodel}.xmodel"),
        "--inputs",
        tmp_path / inputs,
        "-o",
        tmp_path / output,
    )
    assert result.status == 2
    assert message in result.stderr
