"""RANSAC voting: where the directions that an object's pixels give for each keypoint meet."""

from typing import Tuple

import numpy as np

_TIGHT = 0.14
"""The tangent of the 8 degrees within which a pixel votes for a point, as in PVNet."""
_HYPOTHESES = 64
_REFINEMENTS = 3


class Rays:
    """`pixels` is (N, 2). `directions` is (K, N, 2), of any length; one of no length never votes."""

    def __init__(self, pixels: np.ndarray, directions: np.ndarray) -> None:
        x, y = pixels.T
        lengths = np.maximum(np.hypot(directions[..., 0], directions[..., 1]), np.float32(1e-12))
        dx, dy = directions[..., 0] / lengths, directions[..., 1] / lengths
        # Times a point (x, y, 1), these give how far it lies along each ray, and how far beside it.
        self._along = np.stack([dx, dy, -dx * x - dy * y], axis=1)
        self._beside = np.stack([-dy, dx, dy * x - dx * y], axis=1)

    def votes(self, points: np.ndarray, tangent: float = _TIGHT) -> np.ndarray:
        """For (K, H, 3) homogeneous points, whether each of the N pixels points at each."""
        return np.abs(points @ self._beside) < np.float32(tangent) * (points @ self._along)

    def meet(self, random: np.random.RandomState) -> Tuple[np.ndarray, np.ndarray]:
        """The K keypoints, and the inverse of each one's covariance up to a common factor."""
        count, _, pixels = self._beside.shape
        first, second = (self._beside[..., own] for own in random.randint(pixels, size=(2, _HYPOTHESES)))
        crossings = np.cross(first, second, axis=1).transpose(0, 2, 1)
        crossings /= np.where(np.abs(crossings[..., 2:]) > 1e-6, crossings[..., 2:], np.inf)
        best = self.votes(crossings).sum(axis=2).argmax(axis=1)
        points = crossings[np.arange(count), best, :2]
        for _ in range(_REFINEMENTS):
            points, certainty = self._refined(points)
        return points, certainty

    def _refined(self, points: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """Least squares on the angles, with Tukey's weights."""
        start = homogeneous(points)
        along, beside = np.maximum(start @ self._along, 1e-6), start @ self._beside
        weights = np.maximum(1 - np.square(beside / (2 * _TIGHT * along)), 0) ** 2
        # A ray says little about a point that lies right by its pixel.
        weights /= np.square(along) + np.square(along).mean(axis=2, keepdims=True) / 4
        weighted = self._beside[:, :2] * weights
        certainty = weighted @ self._beside[:, :2].transpose(0, 2, 1)
        # Parallel rays meet nowhere, so the matrix needs a little more to have an inverse.
        certainty = certainty + (1e-5 * np.trace(certainty, axis1=1, axis2=2) + 1e-12)[
            :, None, None
        ] * np.eye(2)
        return points - np.linalg.solve(certainty, weighted @ beside.transpose(0, 2, 1))[..., 0], certainty


def homogeneous(points: np.ndarray) -> np.ndarray:
    """From (K, 2) to (K, 1, 3)."""
    return np.column_stack([points, np.ones(len(points))]).astype(np.float32)[:, np.newaxis]
