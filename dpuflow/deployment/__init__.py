"""Runs builds on boards, over SSH or on this machine."""

from dpuflow.deployment.access import Access, BoardFault
from dpuflow.deployment.benchmarking import Incomplete, Interrupted, bench
from dpuflow.deployment.deploying import deploy, write_package
from dpuflow.deployment.predicting import open_on_board
from dpuflow.deployment.probing import Probe, probe

__all__ = [
    "Access",
    "BoardFault",
    "Incomplete",
    "Interrupted",
    "Probe",
    "bench",
    "deploy",
    "open_on_board",
    "probe",
    "write_package",
]
