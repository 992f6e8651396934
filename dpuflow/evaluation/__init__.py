"""Runs builds on this machine, with the board's exact integers, and scores them on labelled pictures."""

from dpuflow.evaluation.accuracy import Evaluation, evaluate, score_model
from dpuflow.evaluation.labels import read_labels
from dpuflow.evaluation.local import open_model

__all__ = ["Evaluation", "evaluate", "open_model", "read_labels", "score_model"]
