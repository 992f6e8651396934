"""A TCP relay on loopback, in front of a virtual board, that a test can cut."""

import socket
import threading
from contextlib import suppress


class Cable:
    def __init__(self, board_port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ends = []
        self._carries = True
        threading.Thread(target=self._accept, args=(board_port,), daemon=True).start()

    def unplug(self):
        """Neither end is told."""
        self._carries = False

    def reset(self):
        for end in (self._listener, *self._ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self, board_port):
        near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", board_port))
        self._ends = [near, far]
        threading.Thread(target=self._carry, args=(far, near), daemon=True).start()
        self._carry(near, far)

    def _carry(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._carries:
                sink.sendall(data)
