"""AMD's .xmodel file format."""

from dpuflow.xmodel.programs import read_programs

__all__ = ["read_programs"]
