"""The heads that give neither boxes nor masks: class scores, or the outputs as they are."""

from typing import Literal

from dpuflow_remote.plan import Step

from dpuflow.heads.base import BaseHead, Extent, Outputs, ScoringHead
from dpuflow.heads.layout import Misfit


class ClassifierHead(ScoringHead):
    """One score for each class."""

    kind: Literal["classifier"] = "classifier"

    def decoding(self, outputs: Outputs, size: Extent) -> Step:
        if [tensor.size for tensor in outputs] != [self.classes]:
            raise Misfit(f"one output of {self.classes} scores")
        return {"kind": "classes", "softmax": self.logits}


class RawHead(BaseHead):
    """The outputs as they are."""

    kind: Literal["raw"] = "raw"

    def decoding(self, outputs: Outputs, size: Extent) -> Step:
        return {"kind": "raw"}
