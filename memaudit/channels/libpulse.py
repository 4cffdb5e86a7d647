"""A connection to a local PulseAudio or PipeWire server, through libpulse.

The Python bindings pass audio as objects that cannot be wiped, or cannot pin a stream to a sink.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import (
    CFUNCTYPE,
    Structure,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint8,
    c_uint32,
    c_void_p,
)
from pathlib import Path
from typing import Any

from memaudit.errors import MemauditError, UnavailableError
from memaudit.linux.c import load_library, memory_at
from memaudit.units import KIB

RATE = 48_000
"""PipeWire's own, at which it does not resample."""
BLOCK_SIZE = 32 * KIB
# A little over two seconds, as a music player queues.
_QUEUE_SIZE = 14 * BLOCK_SIZE
_TIMEOUT_SECONDS = 25
_POLL_SECONDS = 0.005
# From pulse/def.h, sample.h and volume.h.
_NO_AUTOSPAWN = 1
_CONTEXT_READY, _STREAM_READY = 4, 2
_DONT_MOVE, _ADJUST_LATENCY, _START_UNMUTED = 0x200, 0x2000, 0x10000
_S16LE = 3
_FULL_VOLUME = 0x10000
_UNSET = 0xFFFFFFFF
_AnswerCallback = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p)
_RESULT_TYPES = {
    "strerror": c_char_p,
    "stream_get_device_name": c_char_p,
    "stream_writable_size": c_size_t,
} | dict.fromkeys(
    (
        "mainloop_new", "mainloop_get_api", "context_new", "context_load_module",
        "context_unload_module", "stream_new", "stream_drain",
    ),
    c_void_p,
)  # fmt: skip


class _SampleSpec(Structure):
    _fields_ = (("format", c_int), ("rate", c_uint32), ("channels", c_uint8))


class _Volume(Structure):
    _fields_ = (("channels", c_uint8), ("values", c_uint32 * 32))


class Server:
    def __init__(self) -> None:
        address = _local_socket()
        self._library = load_library("libpulse.so.0", "libpulse0")
        for name, result_type in _RESULT_TYPES.items():
            getattr(self._library, f"pa_{name}").restype = result_type
        self._callbacks: list[object] = []
        self._loop = c_void_p(self.call("mainloop_new"))
        api = c_void_p(self.call("mainloop_get_api", self._loop))
        self.context = c_void_p(self.call("context_new", api, b"memaudit"))
        self.call("context_connect", self.context, b"unix:" + bytes(address), _NO_AUTOSPAWN, None)
        try:
            self.wait(lambda: self.call("context_get_state", self.context) == _CONTEXT_READY)
        except MemauditError as error:
            self.close()
            raise UnavailableError(f"{address}: {error}") from None

    def close(self) -> None:
        self.call("context_disconnect", self.context)
        self.call("context_unref", self.context)

    def call(self, name: str, *arguments: object) -> Any:
        return getattr(self._library, f"pa_{name}")(*arguments)

    def load_module(self, name: str, arguments: str) -> int | None:
        index = self.ask("context_load_module", self.context, name.encode(), arguments.encode())
        return None if index == _UNSET else index

    def unload_module(self, index: int) -> None:
        self.ask("context_unload_module", self.context, index)

    def wait(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            if self.call("context_get_state", self.context) > _CONTEXT_READY:
                raise self.failure()
            if time.monotonic() > deadline:
                raise MemauditError(f"the sound server was silent for {_TIMEOUT_SECONDS} s")
            # A blocking iteration would have no time limit.
            if self.call("mainloop_iterate", self._loop, False, None) <= 0:
                time.sleep(_POLL_SECONDS)

    def failure(self) -> MemauditError:
        reason = self.call("strerror", self.call("context_errno", self.context)).decode()
        return MemauditError(f"{reason}: check that the sound server runs, as this user")

    def ask(self, name: str, *arguments: object) -> int:
        """Start an operation, and wait for the number that it answers with."""
        answers: list[int] = []
        # Kept, since an answer may come after an interruption.
        self._callbacks.append(_AnswerCallback(lambda _, answer, __: answers.append(answer)))
        if not (operation := self.call(name, *arguments, self._callbacks[-1], None)):
            raise self.failure()
        self.call("operation_unref", c_void_p(operation))
        self.wait(lambda: answers)
        return answers[0]


class Stream:
    """16-bit stereo on one device. If that goes, the stream fails: it never moves to another."""

    def __init__(self, server: Server, device: str, *, play: bool) -> None:
        self._server = server
        spec = byref(_SampleSpec(_S16LE, RATE, 2))
        self._handle = c_void_p(server.call("stream_new", server.context, b"stamps", spec, None))
        # maxlength, tlength, prebuf, minreq, fragsize
        buffering = (c_uint32 * 5)(_UNSET, _QUEUE_SIZE, BLOCK_SIZE, BLOCK_SIZE, BLOCK_SIZE)
        flags = _DONT_MOVE | _START_UNMUTED
        if play:
            volume = byref(_Volume(2, (_FULL_VOLUME, _FULL_VOLUME)))
            self._call("connect_playback", device.encode(), buffering, flags, volume, None)
        else:
            self._call("connect_record", device.encode(), buffering, flags | _ADJUST_LATENCY)
        try:
            server.wait(self.is_ready)
        except MemauditError as error:
            raise UnavailableError(f"no stream could be opened: {error}") from None
        if self._call("get_device_name") != device.encode():
            self.close()
            raise UnavailableError("the sound server sent the stream to another device")

    def close(self) -> None:
        self._call("disconnect")
        # Otherwise its blocks keep the pool, and a POSIX segment stays as if after a crash.
        self._call("unref")

    def is_ready(self) -> bool:
        if (state := self._call("get_state")) > _STREAM_READY:
            raise self._server.failure()
        return bool(state == _STREAM_READY)

    def has_room(self) -> bool:
        return self.is_ready() and self._call("writable_size") > 0

    @contextmanager
    def block(self, size: int) -> Iterator[memoryview]:
        """The very memory that goes to the server once it has been filled."""
        address, granted = c_void_p(), c_size_t(size)
        if self._call("begin_write", byref(address), byref(granted)) or granted.value < size:
            raise self._server.failure()
        yield memory_at(address.value or 0, size)
        if self._call("write", address, c_size_t(size), None, c_size_t(0), 0):
            raise self._server.failure()

    def drain(self) -> None:
        self._server.ask("stream_drain", self._handle)

    def read(self, take: Callable[[memoryview], object]) -> None:
        """Show `take` each block that has arrived."""
        address, size = c_void_p(), c_size_t()
        while self.is_ready() and not self._call("peek", byref(address), byref(size)) and size:
            if address.value:
                take(memory_at(address.value, size.value))
            self._call("drop")

    def _call(self, name: str, *arguments: object) -> Any:
        return self._server.call(f"stream_{name}", self._handle, *arguments)


def _local_socket() -> Path:
    """Left to itself, libpulse might pick a server on another machine."""
    if chosen := os.environ.get("PULSE_SERVER"):
        path = Path(chosen.split("}")[-1].removeprefix("unix:"))
        if not path.is_absolute() or len(chosen.split()) > 1:
            raise UnavailableError(f"PULSE_SERVER is {chosen}: set it to one local socket")
        return path
    folders = [
        os.environ.get("PULSE_RUNTIME_PATH"),
        (runtime := os.environ.get("XDG_RUNTIME_DIR")) and f"{runtime}/pulse",
        *Path.home().glob(".config/pulse/*-runtime"),
        "/run/pulse",
    ]
    for folder in filter(None, folders):
        if (path := Path(folder, "native")).is_socket():
            return path
    raise UnavailableError("no sound server is running: start PulseAudio or pipewire-pulse")
