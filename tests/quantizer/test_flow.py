import json
import tracemalloc
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pytest

from dpuflow.exporters.xir import quantized_xmodel
from dpuflow.graph import ops
from dpuflow.graph.ops import Act, Function
from dpuflow.images import Samples, find_images
from dpuflow.importers import import_model
from dpuflow.model import ClassifierHead, SegmentationHead, YoloHead, YoloScale, YoloxHead
from dpuflow.quantizer.agreement import Agreement, compare, first_to_differ
from dpuflow.quantizer.critic import about_agreement
from tests import needs
from tests.quantizer.checks import noise, placed, quantized, run, scaled
from tests.rewrites.graphs import SAME, Net

HEAD = YoloHead(classes=3, scales=(YoloScale(anchors=((8, 8), (16, 16))),))


def small():
    net = Net(1, 32, 32, 3)
    x = net(Function.SILU, net.conv(net.conv(net.x, 16, (3, 3), pad=SAME, act=Act.LEAKY), 16))
    return placed(net.finish(net.conv(x, 16)))


class Pictures(Sequence):
    """Smooth, and made when asked for."""

    def __init__(self, count):
        self.count, self.read = count, set()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.add(range(self.count)[index])
        coarse = np.random.default_rng(1000 + index).random((1, 4, 4, 3), np.float32)
        return {"x": coarse.repeat(8, 1).repeat(8, 2)}


def test_the_same_inputs_give_the_same_bytes():
    first, second = (quantized(small(), Pictures(20), head=HEAD) for _ in range(2))
    assert quantized_xmodel(first.graph) == quantized_xmodel(second.graph)
    assert json.dumps(asdict(first.report), allow_nan=False) == json.dumps(asdict(second.report))


def test_memory_does_not_grow_with_the_images():
    def peak(pictures):
        tracemalloc.start()
        try:
            return quantized(small(), pictures).report, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    many = Pictures(100_000)
    (_, before), (report, after) = peak(Pictures(140)), peak(many)
    assert after < 1.05 * before
    assert len(many.read) == report.images + report.held_out and max(many.read) == 99_999


def test_boxes_keep_their_precision_beside_large_score_weights():
    net = Net(1, 32, 32, 3)
    y = net.conv(net.conv(net.x, 32, (3, 3), act=Act.RELU), 16)
    is_box = np.arange(16) % 8 < 4
    gains = np.where(is_box, 0.5, 60)
    net.builder.nodes[-1] = replace(net.builder.nodes[-1], op=scaled(net.builder.nodes[-1].op, gains, gains))
    graph = net.finish(y)
    result, (sample,) = quantized(graph, head=HEAD).graph, noise(graph, 1, seed=101)
    assert result.tensors[y.name].fix_point == 4
    # Rounding to 1/16 alone gives 0.018.
    assert (run(result, sample)[0] - run(graph, sample)[0])[..., is_box].std() < 0.021


def test_the_first_layer_that_differs_is_found():
    graph = small()
    good = quantized(graph, Pictures(20))
    assert [layer.name for layer in good.report.layers] == ["layer0", "layer1", "layer2", "layer3"]
    assert first_to_differ(good.report.layers) is None and not good.report.warnings

    nodes = list(good.graph.nodes)
    weights = nodes[1].op.weights
    nodes[1] = replace(
        nodes[1], op=replace(nodes[1].op, weights=replace(weights, values=weights.values[::-1]))
    )
    outputs, layers = compare(graph, replace(good.graph, nodes=tuple(nodes)), Pictures(2))
    (warning,) = about_agreement(outputs, layers)
    assert "follows float badly, first at layer 'layer1'" in warning


@pytest.mark.parametrize(
    ("samples", "complaint"),
    [
        (
            [{"x": np.full((1, 32, 32, 3), i / 20, np.float32)} for i in range(20)],
            "20 of 20 calibration images are blank",
        ),
        (noise(small(), 20), "look like noise"),
        ([Pictures(1)[0]] * 20, "Too few different calibration images (1)"),
    ],
)
def test_unsuitable_images_are_named(samples, complaint):
    assert complaint in quantized(small(), samples).report.warnings[0]


def test_a_classifier_that_recognises_nothing_is_named():
    net = Net(1, 32, 32, 3)
    graph = net.finish(net.conv(net(ops.AvgPool((32, 32)), net.conv(net.x)), 500))
    (warning,) = quantized(graph, Pictures(20), head=ClassifierHead(classes=500)).report.warnings
    assert "recognises nothing in 20 of 20" in warning


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("lead", [0, 100])
def test_a_segmenter_that_sees_one_class_everywhere_is_named(channels, lead):
    net = Net(1, 32, 32, 3)
    weights = np.float32([[1, -1, 0], [-1, 1, 0]])[:channels, None, None]
    graph = net.finish(
        net(ops.Conv(ops.Parameter(weights), ops.Parameter(np.float32([-lead, 0][:channels]))), net.x)
    )
    warnings = quantized(graph, Pictures(4), head=SegmentationHead(classes=2)).report.warnings
    assert any("recognises nothing" in own for own in warnings) == bool(lead)


@pytest.mark.parametrize("std", [255, 255 * 255])
def test_a_real_detector_follows_float_and_notices_wrong_scaling(std):
    model = import_model(needs.data("models/yolov4-tiny-aix2023/yolov4-tiny-aix2023.cfg"))
    graph, preprocessing = placed(model.graph), model.preprocessing.model_copy(update={"std": (std,)})
    samples = Samples(find_images(needs.data("retail/calib"))[::3], graph.inputs[0], preprocessing)
    report = quantized(graph, samples, head=model.head).report
    if std == 255:
        assert not report.warnings and min(output.snr_db for output in report.outputs) > 18
    else:
        assert "check the pre-processing" in report.warnings[0]


def test_a_layer_whose_error_the_next_throws_away_is_not_blamed():
    layers = [Agreement(*own, 0) for own in (("conv", 5), ("silu", 25), ("broken", 3), ("last", 4))]
    assert first_to_differ(layers).name == "broken"
    assert first_to_differ(layers[:2]) is None and first_to_differ(layers[:1]).name == "conv"


def test_a_detectors_flat_grid_is_no_alarm():
    net = Net(1, 32, 32, 3)
    y = net.conv(net.conv(net.x, 16, act=Act.RELU), 16)
    net.builder.nodes[-1] = replace(net.builder.nodes[-1], op=scaled(net.builder.nodes[-1].op, 0.03, 4))
    graph = net.finish(y)
    assert any("badly" in own for own in quantized(graph, Pictures(20)).report.warnings)
    assert not any("badly" in own for own in quantized(graph, Pictures(20), head=HEAD).report.warnings)


def test_a_segmenter_keeps_a_class_that_calibration_never_showed():
    """The class needs red to lead green by 0.5, and no calibration picture has more than 0.25."""
    net = Net(1, 32, 32, 3)

    def layer(source, weights, bias, act):
        parameters = ops.Parameter(np.float32(weights)[:, None, None]), ops.Parameter(np.float32(bias))
        return net(ops.Conv(*parameters, act=act), source)

    hidden = layer(net.x, [[1, -1, 0], [-1, 1, 0]], [0, 0], Act.RELU)
    graph = net.finish(layer(hidden, [[0, 0.1], [4, 0]], [1, -1], Act.NONE))
    dull = [{"x": own["x"] / 4 + own["x"][..., 2:] * 0.75} for own in map(Pictures(8).__getitem__, range(8))]
    result = quantized(graph, dull, head=SegmentationHead(classes=2))
    (scores,) = run(result.graph, {"x": np.full((1, 32, 32, 3), [0.9, 0.1, 0.5], np.float32)})
    assert (scores.argmax(-1) == 1).all()


@pytest.mark.parametrize("level", [300, 30_000])
def test_a_grid_that_only_looks_flat_for_its_coarse_steps_is_an_alarm(level):
    """One large channel takes the steps of its map, and the others are rounded away."""
    net = Net(1, 32, 32, 3)
    y = net.conv(net.conv(net.x, 16, act=Act.RELU), 8)
    last = net.builder.nodes[-1]
    bias = ops.Parameter(np.float32([level, 0, 0, 0, 0, 0, 0, 0]))
    net.builder.nodes[-1] = replace(last, op=replace(last.op, bias=bias))
    report = quantized(net.finish(y), Pictures(20), head=YoloxHead(classes=3, strides=(1,))).report
    assert any("badly" in own for own in report.warnings), report
