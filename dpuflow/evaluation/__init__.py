"""Runs builds on this machine, with the board's exact integers, and scores them on labelled pictures."""

from dpuflow.evaluation.accuracy import Evaluation, evaluate, score_model
from dpuflow.evaluation.local import open_model
from dpuflow.evaluation.tasks import read_labels

__all__ = ["Evaluation", "evaluate", "open_model", "read_labels", "score_model"]
