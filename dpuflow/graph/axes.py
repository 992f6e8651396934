"""Orders of axes, as `numpy.transpose` takes them."""

Order = tuple[int, ...]

NHWC: Order = (0, 2, 3, 1)
"""Turns NCHW into NHWC."""
NCHW: Order = (0, 3, 1, 2)
"""Turns NHWC into NCHW."""


def plain(rank: int) -> Order:
    return tuple(range(rank))
