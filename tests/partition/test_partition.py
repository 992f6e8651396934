from dataclasses import replace

import pytest

from dpuflow.graph import ops
from dpuflow.graph.ops import Function as F
from dpuflow.partition import place, split
from tests.rewrites.graphs import B4096, SAME, Net, kinds


def heavy(n, x):
    return n.conv(x, 32, (3, 3), pad=SAME)


def layout(graph):
    return [("DPU" if part.on_dpu else "host", kinds(part.graph)) for part in split(place(graph, B4096))]


@pytest.fixture
def n():
    return Net(1, 32, 32, 32)


def test_a_host_layer_in_the_middle_has_its_name_and_its_limit(n):
    graph = n.finish(heavy(n, n.conv(heavy(n, n.x), 32, (17, 1))))
    assert layout(graph) == [("DPU", "conv"), ("host", "conv"), ("DPU", "conv")]
    (refused,) = (node for node in place(graph, B4096).nodes if node.host_reason)
    assert refused.origin == "layer1"
    assert "16x16" in refused.host_reason and "1x17" in refused.host_reason


def test_parallel_branches_share_their_dpu_subgraphs(n):
    branches = [heavy(n, n(F.TANH, heavy(n, n.x))) for _ in range(2)]
    graph = n.finish(n(ops.Add(), *branches))
    assert layout(graph) == [("DPU", "conv conv"), ("host", "tanh tanh"), ("DPU", "conv conv add")]


def test_a_subgraph_that_does_not_pay_goes_to_the_host(n):
    pooled = n(ops.AvgPool((32, 32)), heavy(n, n.x))
    graph = n.finish(n.conv(n(F.TANH, pooled)))
    assert layout(graph) == [("DPU", "conv avgpool"), ("host", "tanh conv")]
    assert "too small" in place(graph, B4096).nodes[-1].host_reason


def test_the_main_subgraph_stays_however_small():
    n = Net(1, 2, 2, 2)
    assert layout(n.finish(n(F.TANH, n.conv(n.x)))) == [("DPU", "conv"), ("host", "tanh")]


def test_box_arithmetic_stays_in_float(n):
    grid = n.const(n.random(1, 32, 32, 32))
    head = heavy(n, n.x)
    graph = n.finish(n(ops.Add(), head, grid), n(ops.Mul(), n(F.EXP, head), head))
    assert layout(graph) == [("DPU", "conv"), ("host", "const add exp mul")]


def test_heads_are_joined_on_the_host_unless_already_quantized(n):
    heads = [n(ops.Reshape((1, 1024, 32)), heavy(n, n.x)) for _ in range(2)]
    graph = n.finish(n(ops.Concat(1), *heads))
    assert layout(graph) == [("DPU", "conv conv"), ("host", "reshape reshape concat")]
    last = graph.nodes[-1]
    quantized = replace(last, output=replace(last.output, fix_point=3))
    assert len(layout(replace(graph, nodes=(*graph.nodes[:-1], quantized)))) == 1


def test_a_constant_read_on_both_sides_is_in_both(n):
    offset = n.const(n.random(1, 32, 32, 32))
    graph = n.finish(n.binary("div", heavy(n, n(ops.Add(), n.x, offset)), offset))
    assert layout(graph) == [("DPU", "const add conv"), ("host", "const binary")]
    assert [len(part.graph.inputs) for part in split(place(graph, B4096))] == [1, 1]


def test_parts_give_what_later_parts_and_the_user_need(n):
    early = heavy(n, n.x)
    late = heavy(n, early)
    gated = n(F.TANH, late)
    first, second = split(place(n.finish(gated, early), B4096))
    assert first.graph.outputs == (early.name, late.name)
    assert (second.graph.inputs, second.graph.outputs) == ((late,), (gated.name,))


def test_a_reason_from_an_earlier_stage_stays(n):
    graph = n.finish(heavy(n, n.x))
    graph = replace(graph, nodes=(replace(graph.nodes[0], host_reason="its weights are float"),))
    assert place(graph, B4096).nodes[0].host_reason == "its weights are float"
