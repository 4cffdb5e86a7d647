"""The process that plays one application: it seeds a channel, waits, and exits or crashes.

A process for each channel keeps a stuck server or a failing library from taking the run with it.
"""

import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NoReturn, Self

import msgspec

from memaudit.channels.catalogue import load_channel
from memaudit.channels.job import Job
from memaudit.errors import MemauditError, UnavailableError, explain
from memaudit.linux.this_process import end_with_parent, fork, set_name
from memaudit.text import printable

_PREPARE_SECONDS = 30
_END_SECONDS = 30
_TEXT_LIMIT = 1000
_MESSAGE_LIMIT = 8 * _TEXT_LIMIT
_SEED, _EXIT, _CRASH = b"s", b"x", b"c"

_Outcome = Literal["done", "unavailable", "failed"]


class _Reply(msgspec.Struct):
    outcome: _Outcome
    text: str | None


class Client:
    """Entering raises UnavailableError if the channel cannot work. Nothing is seeded by then."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __enter__(self) -> Self:
        self._line, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            self.pid = fork(lambda: _serve(self._job, far_end))
        try:
            if not self._speaks_within(_PREPARE_SECONDS):
                os.kill(self.pid, signal.SIGKILL)
                raise UnavailableError(f"no answer in {_PREPARE_SECONDS} s: check its server")
            self._reply()
        except BaseException as error:
            self.__exit__()
            if isinstance(error, MemauditError):
                raise UnavailableError(str(error)) from None
            raise
        return self

    def seed(self) -> str | None:
        """The proof of delivery, if there is one."""
        self._order(_SEED)
        return self._reply()

    def end(self, *, crash: bool = False) -> None:
        """Let the application go, and wait for as long as tidying up takes."""
        self._order(_CRASH if crash else _EXIT)
        if message := self._receive():
            _unpack(message)

    def __exit__(self, *_: object) -> None:
        with self._line:
            os.kill(self.pid, signal.SIGTERM)
            while self._speaks_within(_END_SECONDS) and self._receive():
                pass
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def _order(self, order: bytes) -> None:
        with suppress(ConnectionError):
            self._line.send(order)

    def _speaks_within(self, seconds: float) -> bool:
        return bool(select.select([self._line], [], [], seconds)[0])

    def _receive(self) -> bytes:
        """Empty once the process has gone."""
        try:
            return self._line.recv(_MESSAGE_LIMIT)
        except ConnectionError:
            return b""

    def _reply(self) -> str | None:
        if message := self._receive():
            return _unpack(message)
        raise MemauditError("its process was killed: check that there is enough memory")


def _unpack(message: bytes) -> str | None:
    reply = msgspec.json.decode(message, type=_Reply)
    if reply.outcome == "done":
        return reply.text
    raise (UnavailableError if reply.outcome == "unavailable" else MemauditError)(reply.text)


def _serve(job: Job, line: socket.socket) -> bool:
    # Out of reach of signals to the command's group, so that even a kill lets it tidy up.
    os.setsid()
    signal.signal(signal.SIGTERM, _unwind)
    end_with_parent(signal.SIGTERM)
    set_name(f"seed-{job.series.channel}")

    def reply(outcome: _Outcome, text: str | None) -> None:
        line.send(msgspec.json.encode(_Reply(outcome, text and printable(text)[:_TEXT_LIMIT])))

    try:
        with job.until_exit, job.before_end:
            _play(job, line, lambda proof: reply("done", proof))
    except UnavailableError as error:
        reply("unavailable", str(error))
    except Exception as error:
        reply("failed", explain(error))
    return True


def _play(job: Job, line: socket.socket, done: Callable[[str | None], None]) -> None:
    channel = load_channel(job.series.channel)
    target = channel.prepare(job)
    done(None)
    if (order := line.recv(1)) == _SEED:
        done(channel.seed(job, target))
        order = line.recv(1)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    job.before_end.close()
    if order == _CRASH:
        os.kill(os.getpid(), signal.SIGKILL)


def _unwind(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit
