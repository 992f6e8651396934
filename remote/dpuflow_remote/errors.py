"""The runtime's one error."""


class RunError(Exception):
    """A file, frame or setting that cannot be used. The message names it and the cause."""
