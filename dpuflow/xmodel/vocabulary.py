"""XIR's names for those of our operators that differ only in a function."""

from dpuflow.graph.ops import Arithmetic, Function, Reduction

FUNCTIONS = {
    "identity": Function.IDENTITY,
    "relu": Function.RELU,
    "relu6": Function.RELU6,
    "sigmoid": Function.SIGMOID,
    "tanh": Function.TANH,
    "hard-sigmoid": Function.HARD_SIGMOID,
    "hard-swish": Function.HARD_SWISH,
    "swish": Function.SILU,
    "gelu": Function.GELU,
    "elu": Function.ELU,
    "exp": Function.EXP,
    "mish": Function.MISH,
}
ARITHMETIC = {"sub": Arithmetic.SUB, "div": Arithmetic.DIV, "max": Arithmetic.MAX, "min": Arithmetic.MIN}
REDUCTIONS = {
    "reduction_sum": Reduction.SUM,
    "reduction_mean": Reduction.MEAN,
    "reduction_max": Reduction.MAX,
}


def type_of(function: Function | Arithmetic | Reduction) -> str | None:
    """None where XIR 2.5, the oldest that we write for, has no such operator."""
    known = (*FUNCTIONS.items(), *ARITHMETIC.items(), *REDUCTIONS.items())
    return next((name for name, member in known if member is function and name != "mish"), None)
