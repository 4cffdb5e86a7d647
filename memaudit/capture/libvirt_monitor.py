"""The QEMU monitor of a libvirt domain. Owners take thousands of reads, too many for a virsh each.

libvirt's own call for reading memory is not used, because it passes the bytes through a file.
"""

import ctypes
from contextlib import ExitStack
from ctypes import c_char_p, c_void_p

from memaudit.errors import UnreadableError
from memaudit.linux.c import libc

_HUMAN_MONITOR = 1
_IGNORE_ERRORS = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(lambda *_: None)


class LibvirtMonitor(ExitStack):
    def __init__(self, uuid: str) -> None:
        super().__init__()
        try:
            # It brings in libvirt itself.
            self._library = library = ctypes.CDLL("libvirt-qemu.so.0")
        except OSError:
            raise UnreadableError("libvirt-qemu.so.0 is missing: install libvirt0") from None
        library.virConnectOpen.restype = library.virDomainLookupByUUIDString.restype = c_void_p
        library.virGetLastErrorMessage.restype = c_char_p
        library.virSetErrorFunc(None, _IGNORE_ERRORS)
        with ExitStack() as opened:
            connection = self._handle(library.virConnectOpen(None))
            opened.callback(library.virConnectClose, connection)
            self._domain = self._handle(
                library.virDomainLookupByUUIDString(connection, uuid.encode())
            )
            opened.callback(library.virDomainFree, self._domain)
            self.push(opened.pop_all())

    def ask(self, command: str) -> str:
        answer = c_char_p()
        if self._library.virDomainQemuMonitorCommand(
            self._domain, command.encode(), ctypes.byref(answer), _HUMAN_MONITOR
        ):
            raise self._failure()
        try:
            return (answer.value or b"").decode(errors="replace")
        finally:
            libc.free(answer)

    def _handle(self, pointer: int | None) -> c_void_p:
        if not pointer:
            raise self._failure()
        return c_void_p(pointer)

    def _failure(self) -> UnreadableError:
        cause = self._library.virGetLastErrorMessage().decode(errors="replace")
        return UnreadableError(f"libvirt refused ({cause}): capture an image and scan that")
