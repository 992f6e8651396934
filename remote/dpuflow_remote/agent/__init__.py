"""The board's end of `bench`, `probe`, `run --on` and `deploy`.

The supervisor is loaded from the link into memory and needs only the standard library. It starts the worker
from the uploaded package as a second process, because VART reports a failure by aborting.
"""
