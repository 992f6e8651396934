"""The search at the heart of equalization. All sizes are logarithms to base 2."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np


class Balance(NamedTuple):
    """Arrays with a row for each whole exponent and a column for each real factor, whose sum is a gain g.

    g may not pass `caps`, and it costs `noise/4**g`. `given` is NaN where the factor is free.
    """

    caps: np.ndarray
    noise: np.ndarray
    given: np.ndarray

    def factors(self, exponents: np.ndarray) -> np.ndarray:
        """As large as the caps allow."""
        return self._or_given((self.caps - exponents[:, None]).min(0))

    def _or_given(self, largest: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self.given), np.where(np.isinf(largest), 0, largest), self.given)

    def best_exponents(self, forced: Mapping[int, int]) -> np.ndarray:
        """Moves one at a time while the cost falls."""
        highest = np.floor(np.fmin.reduce(self.caps - self.given, 1, initial=np.inf))
        exponents = self._first_guess(forced, highest)
        free = [row for row in range(len(exponents)) if row not in forced]
        rooms, noise = self.caps - exponents[:, None], np.exp2(-2.0 * exponents) @ self.noise
        lowest = rooms.min(0)
        least, improved = self._cost(noise, lowest), True
        while improved:
            improved = False
            for row, step in product(free, (1, -1)):
                if (moved := exponents[row] + step) > highest[row]:
                    continue
                # Only the columns that this row was holding down need the other rows again.
                own, rooms[row] = rooms[row].copy(), self.caps[row] - moved
                lower = np.minimum(lowest, rooms[row])
                freed = (own == lowest) & (rooms[row] > own)
                lower[freed] = rooms[:, freed].min(0)
                changed = noise + (4.0**-moved - 4.0 ** -exponents[row]) * self.noise[row]
                if (cost := self._cost(changed, lower)) < least * (1 - 1e-4):
                    exponents[row], lowest, least, improved = moved, lower, cost, True
                    noise = np.exp2(-2.0 * exponents) @ self.noise
                else:
                    rooms[row] = own
        return exponents

    def _cost(self, noise: np.ndarray, largest: np.ndarray) -> float:
        return float(noise @ np.exp2(-2 * self._or_given(largest)))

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
