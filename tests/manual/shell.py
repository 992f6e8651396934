"""Runs a script in Bash, but hands each program that it calls by name to Python."""

import os
import shutil
import subprocess
from contextlib import chdir

_PRELUDE = """
set -eu
command_not_found_handle() {{
    printf '%s\\0' $(($# + 1)) "$PWD" "$@" >&{calls}
    read -r _ <&{answers}
}}
PATH=/nowhere
id() {{ command -p id "$@"; }}
uname() {{ command -p uname "$@"; }}
{handed}
"""


def run_script(script, run, always, environment):
    """Calls `run(words)` in the script's current folder.

    A program with a path, or on a PATH that the script sets, is real unless it is in `always`.
    """
    (calls, calls_end), (answers_end, answers) = os.pipe(), os.pipe()
    handed = "\n".join(f'{name}() {{ command_not_found_handle {name} "$@"; }}' for name in always)
    prelude = _PRELUDE.format(calls=calls_end, answers=answers_end, handed=handed)
    # With -e alone, Bash goes on after a failure on the left of &&.
    command = [shutil.which("bash"), "-c", prelude + script.replace(" && ", "; ")]
    options = {"stdin": subprocess.DEVNULL, "env": os.environ | environment}
    with subprocess.Popen(command, pass_fds=(calls_end, answers_end), **options) as bash:
        os.close(calls_end)
        os.close(answers_end)
        with os.fdopen(calls, "rb") as asked, os.fdopen(answers, "wb", buffering=0) as answered:
            while count := _field(asked):
                folder, *words = (_field(asked) for _ in range(int(count)))
                with chdir(folder):
                    run(words)
                answered.write(b"\n")
    assert bash.returncode == 0, f"Bash ended with {bash.returncode}"


def _field(stream):
    return b"".join(iter(lambda: stream.read(1).strip(b"\0"), b"")).decode()
