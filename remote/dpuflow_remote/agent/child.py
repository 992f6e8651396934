"""The worker's process, as the supervisor sees it."""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from .monitor import Monitor
from .wire import Sender, receive


class Child:
    def __init__(self, module: str, folder: Path, send: Sender, monitor: Monitor) -> None:
        self._send = send
        self._monitor = monitor
        self._killed = False
        self._log: deque = deque(maxlen=40)
        pipe = subprocess.PIPE
        # Without -B, a board with no clock could take old bytecode for a new source's.
        command = [sys.executable, "-B", "-m", module]
        self._process: Any = subprocess.Popen(
            command, cwd=str(folder), stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        self.tell = Sender(self._process.stdin)
        self._logging = threading.Thread(target=self._keep_log, daemon=True)
        self._logging.start()
        threading.Thread(target=self._relay, daemon=True).start()

    def _keep_log(self) -> None:
        self._log.extend(iter(lambda: self._process.stderr.readline(500), b""))

    def _relay(self) -> None:
        with suppress(OSError):
            with suppress(EOFError, ValueError):
                while True:
                    message, payload = receive(self._process.stdout.read)
                    if message["kind"] == "finished":
                        self._monitor.report()
                    self._send(message, payload)
            status = self._process.wait()
            self._logging.join(0.5)
            if not self._killed:
                self._monitor.report()
                log = b"".join(list(self._log)).decode(errors="replace")
                self._send({"kind": "died", "status": status, "log": log})

    def kill(self) -> None:
        self._killed = True
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(15)
