"""QEMU's control socket."""

import asyncio
import logging
import socket
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from qemu.qmp import QMPClient, QMPError

from memaudit.errors import MemauditError

_GREETING_SECONDS = 20


class Monitor:
    """A synchronous QMP client on a connected socket."""

    def __init__(self, connection: socket.socket) -> None:
        logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL)
        self._loop = asyncio.new_event_loop()
        self._client = QMPClient()
        try:
            self._wait(self._client.connect(connection), _GREETING_SECONDS, "greeting")
        except BaseException:
            self.close()
            raise

    def execute(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        return self._wait(self._client.execute(name, arguments), 600, name)

    def send_descriptor(self, name: str, descriptor: int) -> None:
        self._client.send_fd_scm(descriptor)
        self.execute("getfd", {"fdname": name})

    def close(self) -> None:
        # Disconnecting raises whatever ended the connection, such as QEMU's exit.
        with suppress(QMPError, OSError, EOFError):
            self._loop.run_until_complete(self._client.disconnect())
        self._loop.close()

    def _wait(self, request: Coroutine[Any, Any, Any], seconds: float, name: str) -> Any:
        try:
            return self._loop.run_until_complete(asyncio.wait_for(request, seconds))
        except TimeoutError:
            raise MemauditError(
                f"no QMP answer ({name}) in {seconds} s: check that no other client has the socket"
            ) from None
        except QMPError as error:
            raise MemauditError(f"QMP failed ({name}): {error}") from None
