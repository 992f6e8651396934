"""A refit with fewer equations than weights must not learn its pictures by heart."""

import pytest

from tests.quantizer.checks import noise, quantized, snr_db
from tests.rewrites.graphs import Net


@pytest.mark.parametrize(("channels", "side", "images"), [(2000, 8, 16), (500, 2, 16), (500, 8, 1)])
def test_fewer_pixels_than_weights_still_suit_new_pictures(channels, side, images):
    net = Net(1, side, side, channels)
    graph = net.finish(net.conv(net.x, 8))
    assert snr_db(graph, quantized(graph, noise(graph, images)).graph) > 28
