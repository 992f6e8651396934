"""Networks that gave users of other toolchains good results on the host and poor ones on the device."""

from pathlib import Path

import numpy as np
import onnx

from dpuflow import build_model
from tests.importers.onnx.compare import model_of
from tests.importers.onnx.test_decoding import yolov8_after


def raw_build(proto, board, calib):
    onnx.save(proto, "net.onnx")
    Path("net.toml").write_text('topology.file = "net.onnx"\nhead.kind = "raw"\n[preprocessing]')
    return build_model("net.toml", board, precision="int8", calib=calib)


def test_heat_maps_on_an_inverted_residual_are_the_same_from_run_and_from_the_machine_code(cli, calib):
    body = """
        s = Conv<strides=[2,2]>(x, stem) e = Conv(s, expand) a = Clip(e, low, high)
        d = Conv<group=24, pads=[1,1,1,1]>(a, depthwise) b = Clip(d, low, high) p = Conv(b, project)
        r = Add(s, p) y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(r, joints)
    """
    filters = {"stem": (8, 3, 3, 3), "expand": (24, 8, 1, 1), "depthwise": (24, 1, 3, 3)}
    filters |= {"project": (8, 24, 1, 1), "joints": (8, 17, 4, 4)}
    build = raw_build(model_of(body, (1, 3, 33, 33), low=0.0, high=6.0, **filters), "zcu104", calib)
    assert not build.manifest.summary.host_layers
    assert cli("run", build.folder, min(calib.glob("*.jpg")), "--dump", "run.npz").status == 0
    assert cli("simulate", build.file("model.xmodel"), "--inputs", "run.npz", "-o", "code.npz").status == 0
    ran, simulated = dict(np.load("run.npz")), dict(np.load("code.npz"))
    assert len(np.unique(ran["out/y"])) > 30
    np.testing.assert_equal(simulated, ran)


def test_boxes_and_scores_in_one_tensor_get_no_int8_scale_on_a_jetson(calib):
    proto = yolov8_after("s0 = Conv(x, w0) features = Relu(s0)")
    nodes = onnx.load(raw_build(proto, "jetson-orin", calib).file("model.onnx")).graph.node
    kinds = [node.op_type for node in nodes]
    assert "QuantizeLinear" in kinds
    after_the_heads = kinds[min(kinds.index("Softmax"), kinds.index("Sigmoid")) :]
    assert "Concat" in after_the_heads and "QuantizeLinear" not in after_the_heads
