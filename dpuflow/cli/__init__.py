"""The command line: the only part of dpuflow that prints or exits.

Each command has a module of its own, and imports its stages when it runs, so that --help is quick.
"""

import sys
from importlib import import_module

import typer

from dpuflow.errors import DpuflowError

COMMANDS: tuple[str, ...] = (
    "demo",
    "build",
    "check",
    "compile",
    "simulate",
    "inspect",
    "eval",
    "run",
    "bench",
    "probe",
    "deploy",
    "study",
    "report",
    "export",
    "synth",
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """Takes a trained vision model to the DPU on AMD's Zynq boards, and tells how well it runs there."""


for _name in COMMANDS:
    app.command(_name)(import_module(f"dpuflow.cli.{_name}").command)


def main() -> None:
    try:
        app()
    except DpuflowError as error:
        print(f"dpuflow: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
