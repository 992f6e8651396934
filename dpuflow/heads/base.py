"""What every head has. A subclass with a `kind` is a head that recipes can name."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from dpuflow_remote.plan import Step
from pydantic import PositiveInt

from dpuflow.graph import Tensor
from dpuflow.heads.layout import Curve, Field, Layout
from dpuflow.settings import Spec

Outputs = Sequence[Tensor]
Extent = tuple[int, int]
"""The width and height of the network's input."""


class BaseHead(Spec):
    outputs: tuple[str, ...] = ()
    """The graph's outputs in the order in which the head reads them. By default, the graph's order."""

    if TYPE_CHECKING:
        kind: str = ""

    @property
    def class_count(self) -> int:
        return getattr(self, "classes", 0)

    @abstractmethod
    def decoding(self, outputs: Outputs, size: Extent) -> Step:
        """The plan's decode step. Its "kind" names one of the runtime's decoders. Raises Misfit."""


class ScoringHead(BaseHead):
    classes: PositiveInt
    logits: bool = True
    """False if the graph keeps the sigmoid or softmax of its scores."""

    def _scored(self, field: Field, curve: Curve = "sigmoid", power: float = 1.0) -> Field:
        return replace(field, curve=curve if self.logits else "identity", power=power)


class DetectorHead(BaseHead):
    """It needs no decoder of its own: the runtime's box decoder reads any layout, in NumPy and in C."""

    classes: PositiveInt

    @abstractmethod
    def layout(self, outputs: Outputs, size: Extent) -> Layout:
        """Raises Misfit."""

    def decoding(self, outputs: Outputs, size: Extent) -> Step:
        return {"kind": "boxes", "size": list(size), **asdict(self.layout(outputs, size))}


def heads_below(base: Any) -> dict[str, type[BaseHead]]:
    """By kind."""
    heads: dict[str, type[BaseHead]] = {}
    for head in base.__subclasses__():
        if "kind" in head.model_fields:
            heads[head.model_fields["kind"].default] = head
        heads |= heads_below(head)
    return heads
