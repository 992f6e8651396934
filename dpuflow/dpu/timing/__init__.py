"""How long a program takes: reference cycles to compare programs by, and an estimate for real boards."""

from dpuflow.dpu.timing.reference import (
    Cost,
    Timeline,
    reference_cost,
    reference_cycles,
    reference_timeline,
    schedule,
)

__all__ = ["Cost", "Timeline", "reference_cost", "reference_cycles", "reference_timeline", "schedule"]
