"""A bracket of two blocks, whose depth pictures can be worked out with no renderer."""

import numpy as np
from scipy.spatial.transform import Rotation

from tests import needs

BLOCKS = np.array([[(0, 0, 0), (100, 30, 20)], [(0, 30, 0), (25, 70, 45)]], float)
DIAMETER = float(np.linalg.norm((100, 70, 45)))
MATRIX = np.array([[150, 0, 61.5], [0, 140, 49.25], [0, 0, 1]])
SIZE = (128, 96)


def bracket(scale=1.0):
    trimesh = needs.module("trimesh")
    return trimesh.util.concatenate([trimesh.creation.box(bounds=block * scale) for block in BLOCKS])


def pose(degrees, centre):
    """Turns the bracket about its middle, and puts that at `centre`."""
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return np.column_stack([rotation, centre - rotation @ (50, 35, 22.5)])


def exact_depth(placed, matrix=MATRIX, size=SIZE):
    """Where each pixel's ray has entered all three slabs of a block."""
    rows, columns = np.mgrid[: size[1], : size[0]]
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(matrix).T @ placed[:, :3]
    depth = np.full(rows.shape, np.inf)
    for block in BLOCKS:
        crossings = (block[:, None, None] + placed[:, 3] @ placed[:, :3]) / rays
        enters, leaves = crossings.min(0).max(-1), crossings.max(0).min(-1)
        depth = np.where(enters < leaves, np.minimum(depth, enters), depth)
    return np.where(depth < np.inf, depth, 0)


TRUE = pose((20, -35, 50), (10, -5, 300))
ESTIMATES = (
    pose((22, -33, 47), (12, -4, 306)),
    pose((60, -20, 70), (25, 5, 330)),
    pose((200, 10, 0), (0, 0, 280)),
)


def scene_depth():
    """The bracket before a wall, with a post in front of it and a patch where the sensor saw nothing."""
    depth = exact_depth(TRUE)
    depth[depth == 0] = 400
    depth[:, 60:68], depth[30:42, 64:80] = 200, 0
    return depth
