"""The runtime's errors."""


class RunError(Exception):
    """A file, frame or setting that cannot be used. The message names it and the cause."""


class Mismatch(RunError):
    """The accelerator is not the one that the build is for, or does not give the build's test outputs."""
