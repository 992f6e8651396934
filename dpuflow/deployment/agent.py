"""The host's end of the link to an agent: every failure becomes an error that names its cause."""

import queue
import re
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from dpuflow_remote.agent.wire import pack, receive
from dpuflow_remote.system import wrong_dpu

from dpuflow.deployment import messages
from dpuflow.deployment.access import BoardFault
from dpuflow.deployment.launch import Link
from dpuflow.errors import CheckFailed, DpuflowError, InputError

Expected = TypeVar("Expected", bound=messages.Said)
LONGEST_WAIT = 600


class Agent:
    """`sever` closes the connection, which frees a thread that is stuck in writing to a dead one."""

    def __init__(self, link: Link, host: str, patience: float, sever: Callable[[], None]) -> None:
        self.host = host
        self.on_samples: Callable[[messages.Samples], None] = lambda samples: None
        self._link, self._patience, self._sever = link, patience, sever
        self._inbox: queue.Queue[tuple[messages.Said, bytes] | DpuflowError] = queue.Queue(16)
        self._sending, self._closing = threading.Lock(), threading.Event()
        self._ended = False
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def send(self, kind: str, payload: bytes = b"", **fields: object) -> None:
        try:
            self._write(pack({"kind": kind, **fields}, payload))
        except (OSError, EOFError):
            self.expect(wait=self._patience)

    def receive(self, *kinds: type[Expected], wait: float = LONGEST_WAIT) -> tuple[Expected, bytes]:
        deadline = time.monotonic() + wait
        while (left := deadline - time.monotonic()) > 0:
            with suppress(queue.Empty):
                said, payload = self._next(left)
                if isinstance(said, kinds):
                    return said, payload
                if not isinstance(said, messages.Samples):
                    raise self._failure(said)
                self.on_samples(said)
        raise BoardFault("board", f"{self.host}: has made no progress for {wait:g} s")

    def expect(self, *kinds: type[Expected], wait: float = LONGEST_WAIT) -> Expected:
        return self.receive(*kinds, wait=wait)[0]

    def raise_pending(self) -> None:
        """For times when only a failure can come."""
        if not self._inbox.empty():
            self.expect()

    def nonsense(self, cause: str) -> BoardFault:
        return BoardFault("board", f"{self.host}: sent an answer that makes no sense: {cause}")

    def close(self) -> DpuflowError | None:
        """Returns once the board has cleaned up, with the error if that failed."""
        self._closing.set()
        with suppress(OSError, EOFError):
            self._link.shutdown(socket.SHUT_WR)
        deadline, failure = time.monotonic() + self._patience, None
        with suppress(queue.Empty, DpuflowError):
            while not self._ended and (left := deadline - time.monotonic()) > 0:
                if isinstance(said := self._next(left)[0], messages.Error):
                    failure = self._failure(said)
        return failure

    def _next(self, wait: float) -> tuple[messages.Said, bytes]:
        item = self._inbox.get(timeout=wait)
        self._ended = isinstance(item, DpuflowError) or isinstance(item[0], messages.Bye)
        if isinstance(item, DpuflowError):
            raise item
        return item

    def _write(self, data: bytes) -> None:
        with self._sending:
            self._link.sendall(data)

    def _keep_alive(self) -> None:
        with suppress(OSError, EOFError):
            while not self._closing.wait(self._patience / 10):
                self._write(pack({"kind": "ping"}))

    def _listen(self) -> None:
        try:
            while True:
                message, payload = receive(self._link.recv)
                if message["kind"] != "ping":
                    self._inbox.put((messages.KINDS[message["kind"]].model_validate(message), payload))
        except TimeoutError:
            self._sever()
            cause = (
                f"the link has been silent for {self._patience:g} s; check the cable, and the board's power"
            )
            self._inbox.put(BoardFault("link", f"{self.host}: {cause}"))
        except (OSError, EOFError):
            self._inbox.put(BoardFault("link", f"{self.host}: the link dropped"))
        except (ValueError, KeyError, RecursionError):
            self._inbox.put(self.nonsense("it is not in dpuflow's format"))

    def _failure(self, said: messages.Said) -> DpuflowError:
        match said:
            case messages.Error(fault="refused"):
                return InputError(f"{self.host}: {said.message}")
            case messages.Error(fault="mismatch"):
                return CheckFailed(f"{self.host}: {said.message}")
            case messages.Error(fault="busy" | "disk_full" | "board" as fault):
                return BoardFault(fault, f"{self.host}: {said.message}")
            case messages.Died():
                return _cause_of_death(self.host, said)
            case messages.Bye():
                return BoardFault("link", f"{self.host}: the agent was stopped, or heard nothing from here")
        return self.nonsense(f"'{type(said).__name__.lower()}' came out of turn")


def _cause_of_death(host: str, died: messages.Died) -> DpuflowError:
    if found := re.search(r"model_fingerprint (0x\w+).*?dpu_fingerprint (0x\w+)", died.log, re.DOTALL):
        return CheckFailed(f"{host}: {wrong_dpu(found[1], found[2])}")
    if "No space left on device" in died.log:
        return BoardFault("disk_full", f"{host}: the disk is full")
    if found := re.search(r"(dpu|cu) timeout!.*", died.log):
        return BoardFault(
            "aborted",
            f"{host}: the DPU timed out, and VART aborted the runner ({found[0]}). The DPU may hang until it "
            "is loaded again or the board restarts",
        )
    if missing := re.search(r"No module named '(numpy|cv2)'", died.log):
        return InputError(f"{host}: its python3 lacks {missing[1]}; the runtime needs NumPy and OpenCV")
    how = f"status {died.status}" if died.status >= 0 else f"the signal '{signal.strsignal(-died.status)}'"
    hint = ", as when memory runs out" if died.status == -signal.SIGKILL else ""
    words = "\n".join(died.log.splitlines()[-12:])
    return BoardFault("aborted", f"{host}: the runner ended with {how}{hint}.\n{words}".strip())
