"""The search at the heart of equalization. All sizes are logarithms to base 2."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

_MOST_UNUSED_BITS = 3


class Balance(NamedTuple):
    """Arrays with a row for each whole exponent and a column for each real factor, whose sum is a gain g.

    g may not pass `caps`, and it costs `falling/4**g + rising*4**g`. `given` is NaN where the factor is free.
    """

    caps: np.ndarray
    falling: np.ndarray
    rising: np.ndarray
    given: np.ndarray

    def factors(self, exponents: np.ndarray) -> np.ndarray:
        """As large as the caps allow, unless the rising cost outgrows the falling one before that."""
        largest, powers = (self.caps - exponents[:, None]).min(0), np.exp2(2.0 * exponents)
        largest[np.isinf(largest)] = 0
        with np.errstate(divide="ignore", invalid="ignore"):
            cheapest = np.log2((1 / powers @ self.falling) / (powers @ self.rising)) / 4
        free = np.maximum(np.fmin(cheapest, largest), largest - _MOST_UNUSED_BITS)
        return np.where(np.isnan(self.given), free, self.given)

    def best_exponents(self, forced: Mapping[int, int]) -> np.ndarray:
        """Moves one at a time while the cost falls."""
        highest = np.floor(np.fmin.reduce(self.caps - self.given, 1, initial=np.inf))
        exponents = self._first_guess(forced, highest)
        free = [row for row in range(len(exponents)) if row not in forced]
        least, improved = self._cost(exponents), True
        while improved:
            improved = False
            for row, step in product(free, (1, -1)):
                trial = exponents.copy()
                trial[row] += step
                if trial[row] <= highest[row] and (cost := self._cost(trial)) < least * (1 - 1e-4):
                    exponents, least, improved = trial, cost, True
        return exponents

    def _cost(self, exponents: np.ndarray) -> float:
        powers, squares = np.exp2(2.0 * exponents), np.exp2(2 * self.factors(exponents))
        return float(1 / powers @ self.falling @ (1 / squares) + powers @ self.rising @ squares)

    def _first_guess(self, forced: Mapping[int, int], highest: np.ndarray) -> np.ndarray:
        """Fits each row to the rows before it."""
        exponents, factors = np.zeros(len(self.caps), int), self.given
        for row in sorted(range(len(self.caps)), key=lambda row: row not in forced):
            caps = np.where(np.isinf(self.caps[row]), np.nan, self.caps[row])
            rooms = [room for room in (caps - factors, caps) if not np.isnan(room).all()]
            guess = min(np.floor(np.nanmedian(rooms[0])), highest[row]) if rooms else 0
            exponents[row] = forced.get(row, guess)
            factors = np.where(np.isnan(self.given), np.fmin(factors, caps - exponents[row]), factors)
        return exponents
