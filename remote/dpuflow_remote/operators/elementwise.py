"""Operators that treat each value alone."""

from typing import Any, Dict

import numpy as np

LEAKY_SLOPE = np.float32(26 / 256)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(x, -80)))


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _hard_sigmoid(x: np.ndarray) -> np.ndarray:
    return np.clip(x + 3, 0, 6) / 6


def _erf(x: np.ndarray) -> np.ndarray:
    """Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7. NumPy has no erf."""
    size = np.abs(x).astype(np.float64)
    series = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0)
    return np.sign(x) * (1 - np.polyval(series, 1 / (1 + 0.3275911 * size)) * np.exp(-size * size))


FUNCTIONS: Dict[str, Any] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x: x * _hard_sigmoid(x),
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "gelu": lambda x: x * (1 + _erf(x * 0.5**0.5)) / 2,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "softplus": _softplus,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "erf": _erf,
    "floor": np.floor,
}

ARITHMETIC: Dict[str, Any] = {
    "sub": np.subtract,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
}


def leaky_relu(x: np.ndarray, slope: Any) -> np.ndarray:
    return np.where(x > 0, x, x * slope)


def activate(x: np.ndarray, act: str) -> np.ndarray:
    if act == "none":
        return x
    return leaky_relu(x, LEAKY_SLOPE) if act == "leaky" else FUNCTIONS[act](x)
