"""`check`: does a model compile for a board within its budgets? It needs no weights, images or network."""

from dpuflow.build.checking.budgets import Budgets
from dpuflow.build.checking.matrix import check_models
from dpuflow.build.checking.outcome import Check

__all__ = ["Budgets", "Check", "check_models"]
