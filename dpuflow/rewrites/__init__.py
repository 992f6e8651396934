"""Rules that make a float graph simpler, and then fit for the DPU."""

from dpuflow.rewrites.driver import Applied, Rewritten
from dpuflow.rewrites.stages import legalize, simplify

__all__ = ["Applied", "Rewritten", "legalize", "simplify"]
