"""Writes the example's CAD model: an angle valve with a lever and a gauge."""

import sys

import numpy as np
import trimesh
from trimesh import creation

BRASS, STEEL, RED, BLUE, GREEN = (205, 160, 60), (215, 218, 222), (205, 40, 35), (40, 80, 200), (40, 160, 80)


def pipe(start, end, radius, sections=20):
    return creation.cylinder(radius, segment=np.array([start, end]), sections=sections)


def block(low, high):
    return creation.box(bounds=np.array([low, high]))


def valve() -> trimesh.Trimesh:
    parts = [
        (block((-24, -22, -22), (24, 22, 22)), BRASS),
        (pipe((-50, 0, 0), (-24, 0, 0), 15), BRASS),
        (pipe((-62, 0, 0), (-50, 0, 0), 31), BLUE),
        (pipe((0, 22, 0), (0, 36, 0), 14), BRASS),
        (pipe((0, 36, 0), (0, 58, 0), 22, sections=6), GREEN),
        (pipe((0, 0, 22), (0, 0, 38), 9), STEEL),
        (block((-14, -11, 38), (66, 11, 50)), RED),
        (pipe((24, -6, -8), (40, -6, -8), 7), BRASS),
        (pipe((40, -6, -8), (52, -6, -8), 21), STEEL),
    ]
    meshes = []
    for shape, colour in parts:
        # Pose errors are averaged over the vertices, so they should cover the surface.
        mesh = shape.subdivide()
        mesh.visual.vertex_colors = colour
        meshes.append(mesh)
    return trimesh.util.concatenate(meshes)


if __name__ == "__main__":
    valve().export(sys.argv[1])
