"""Equalization: a factor for each class of channels and a fix point for each tensor, for the least noise.

A tensor's integers are `value * factor * 2**fix_point`. The factors are any real numbers, so every channel
can fill int8, and the weights absorb them. All sizes here are logarithms to base 2.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpuflow.dpu.arithmetic import average_factor
from dpuflow.graph import ops
from dpuflow.quantizer.balance import Balance
from dpuflow.quantizer.ceilings import Ceiling
from dpuflow.quantizer.channels import Channels, components
from dpuflow.quantizer.profile import Profile
from dpuflow.quantizer.shifts import within_shift_limits

_HIGHEST_GAIN = 48  # for channels that hold nothing
_LARGEST_WEIGHT = 124
_WEIGHT_NOISE = 0.3
"""The share of the weights' rounding noise that error compensation leaves."""
_BIAS_NOISE = 0.001
"""The weights and the next layer make up for nearly all of a bias's error."""


@dataclass(frozen=True)
class Scales:
    fix_points: dict[str, int]
    gains: dict[str, np.ndarray]
    """Integer steps per unit of the float network's value, for each channel."""
    fixed: np.ndarray
    """For each class, whether its factor has to be just what it is."""


class _Demand(NamedTuple):
    """What one array of int8 asks of a gain g: at most `cap`, at the cost `noise/4**g`."""

    exponent: Hashable
    """The group whose fix point scales it, or the convolution whose weights or bias it is."""
    classes: np.ndarray
    cap: np.ndarray
    noise: np.ndarray | float = 0.0


def choose_scales(
    channels: Channels, ceilings: Mapping[str, Ceiling], profile: Profile, sweeps: int = 3
) -> Scales:
    equalizer = _Equalizer(channels, ceilings, profile)
    for sweep in range(1 + sweeps):
        for names in equalizer.families:
            equalizer.solve(names, with_weights=sweep > 0)
    wanted = {group: equalizer.exponents[group] for group in channels.groups.values()}
    equalizer.exponents.update(within_shift_limits(channels, wanted).items())
    fix_points = {name: equalizer.exponents[channels.groups[name]] for name in channels.tensors}
    return Scales(fix_points, {name: equalizer.gain(name) for name in channels.tensors}, equalizer.fixed)


def _drifts(channels: Channels) -> dict[str, np.ndarray]:
    """How far inexact average factors have moved each channel from its class's factor."""
    drifts = {name: np.zeros(len(ids)) for name, ids in channels.classes.items()}
    for node in channels.on_dpu:
        for link in channels.links.get(node.name, ()):
            drifts[node.name][link.after] = drifts[link.source][link.before]
        if isinstance(node.op, ops.Add):
            drifts[node.name] = np.mean([drifts[name] for name in node.inputs], 0)
        elif isinstance(node.op, ops.AvgPool):
            factor, shift = average_factor(node.op.kernel)
            drifts[node.name] += np.log2(factor * np.prod(node.op.kernel)) - shift
    return drifts


class _Equalizer:
    def __init__(self, channels: Channels, ceilings: Mapping[str, Ceiling], profile: Profile) -> None:
        self.channels, self.profile = channels, profile
        self.drifts = _drifts(channels)
        self.factors = np.zeros(channels.class_count)
        self.fixed = channels.pinned_classes()
        for name in reversed(channels.pinned):
            self.factors[channels.classes[name]] = -self.drifts[name]
        self.forced: dict[Hashable, int] = {}
        for name, ceiling in ceilings.items():
            # Channels that stay below the ceiling need not end there.
            classes = channels.classes[name][profile.reach[name] > 0.9 * ceiling.value]
            self.factors[classes[~self.fixed[classes]]] = np.log2(ceiling.factor)
            self.fixed[classes] = True
            self.forced[channels.groups[name]] = ceiling.fix_point
        self.exponents: dict[Hashable, int] = {}
        self.filters = {
            node.name: (node, node.op) for node in channels.filters if isinstance(node.op, ops.Filter)
        }
        self.peaks = {name: np.abs(op.weights.values).max((1, 2)) for name, (_, op) in self.filters.items()}
        self.families = self._families()

    def _families(self) -> list[list[str]]:
        """The sets of tensors that depend on each other through a class or a fix point, in running order."""
        channels = self.channels
        pairs = [
            (ids, np.full(len(ids), len(self.factors) + channels.groups[n]))
            for n, ids in channels.classes.items()
        ]
        labels = components(len(self.factors) + len(channels.tensors), pairs)
        families = defaultdict(list)
        for name in channels.tensors:
            families[labels[channels.classes[name][0]]].append(name)
        return list(families.values())

    def gain(self, name: str) -> np.ndarray:
        power = self.exponents[self.channels.groups[name]]
        return np.exp2(self.factors[self.channels.classes[name]] + self.drifts[name] + power)

    def _demands(self, name: str, with_weights: bool) -> Iterator[_Demand]:
        group, classes, profile = self.channels.groups[name], self.channels.classes[name], self.profile
        if name in profile.reach:
            cap = _cap(127, profile.reach[name]) - self.drifts[name]
            yield _Demand(group, classes, cap, profile.sensitivity[name] / 12)
        if with_weights and name in self.filters:
            node, op = self.filters[name]
            read = self.gain(node.inputs[0])
            peaks = self.peaks[name] / (read[:, None] if op.is_depthwise else read)
            cap = _cap(_LARGEST_WEIGHT, peaks.max(1))
            energy = profile.variance[node.inputs[0]] * read**2
            energy = energy if op.is_depthwise else energy.sum()
            in_sums = profile.sensitivity[name] * profile.slope[name] / 12
            yield _Demand(name, classes, cap, in_sums * _WEIGHT_NOISE * energy * np.prod(op.kernel))
            yield _Demand((name, "bias"), classes, _cap(127, np.abs(op.bias.values)), in_sums * _BIAS_NOISE)
            yield _Demand(group, classes, cap)  # the sums cannot be shifted left

    def solve(self, names: list[str], with_weights: bool) -> None:
        """Sets one family's factors and exponents, given the others'."""
        demands = [demand for name in names for demand in self._demands(name, with_weights)]
        keys = {key: row for row, key in enumerate(dict.fromkeys(demand.exponent for demand in demands))}
        classes = np.unique(np.concatenate([demand.classes for demand in demands]))
        caps = np.full((len(keys), len(classes)), np.inf)
        noise = np.zeros(caps.shape)
        for demand in demands:
            row, columns = keys[demand.exponent], np.searchsorted(classes, demand.classes)
            np.minimum.at(caps[row], columns, demand.cap)
            np.add.at(noise[row], columns, demand.noise)
        given = np.where(self.fixed[classes], self.factors[classes], np.nan)
        forced = {row: self.forced[key] for row, key in enumerate(keys) if key in self.forced}
        balance = Balance(caps, noise, given)
        exponents = balance.best_exponents(forced)
        self.exponents.update(zip(keys, exponents.tolist(), strict=True))
        self.factors[classes] = balance.factors(exponents)


def _cap(integer: int, magnitudes: np.ndarray) -> np.ndarray:
    return np.log2(integer / np.maximum(magnitudes, 2.0**-_HIGHEST_GAIN, dtype=float)) + 1e-9
