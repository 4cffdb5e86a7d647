"""The host's side of the agent that runs commands in a guest."""

import shlex
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from signal import Signals

from memaudit.errors import MemauditError

Command = str | Sequence[str | Path]
"""A shell script, or a program and its arguments."""

DEFAULT_TIMEOUT = 300.0
_POLL_SECONDS = 0.05


class GuestError(MemauditError):
    """A guest stopped, or did not answer in time."""


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    def check(self, *expected: int) -> "Outcome":
        """Raise unless the status is one of these, or 0 if none is given."""
        if self.status not in (expected or (0,)):
            complaint = (self.stderr or self.stdout).strip()[-2000:]
            raise GuestError(f"a command in the guest exited with {self.status}: {complaint}")
        return self


class Agent:
    def __init__(self, control: Path, diagnose: Callable[[], str]) -> None:
        self.control = control
        self.boots = 0
        self.events: dict[tuple[str, int], int] = {}
        """The pid of each job that has `started`, and the status of each that has `ended`."""
        self._diagnose = diagnose
        self._numbers = count(1)

    def attach(self, port: socket.socket) -> None:
        self._port = port
        self._port.settimeout(_POLL_SECONDS)
        self._received = b""

    def start(self, command: Command, stdin: bytes = b"") -> "Job":
        script = command if isinstance(command, str) else f"exec {shlex.join(map(str, command))}"
        job = Job(self, next(self._numbers))
        job.file("sh").write_text(script, errors="surrogateescape")
        job.file("in").write_bytes(stdin)
        job.file("out").touch()
        job.file("err").touch()
        try:
            self._port.sendall(b"%d\n" % job.number)
        except OSError:
            raise GuestError(f"the guest is not running: {self._diagnose()}") from None
        return job

    def wait_until(self, condition: Callable[[], object], timeout: float, what: str) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if "Kernel panic" in (state := self._diagnose()):
                raise GuestError(f"the guest crashed before {what}: {state}")
            if time.monotonic() > deadline:
                raise GuestError(f"{timeout:g} s passed in the guest before {what}: {state}")
            if not self._receive():
                raise GuestError(f"the guest stopped before {what}: {self._diagnose()}")

    def _receive(self) -> bool:
        """False once QEMU is gone."""
        try:
            data = self._port.recv(4096)
        except TimeoutError:
            return True
        except OSError:
            return False
        *lines, self._received = (self._received + data).split(b"\n")
        for event, job, value in map(bytes.split, lines):
            self.boots += event == b"ready"
            self.events[event.decode(), int(job)] = int(value)
        return bool(data)


class Job:
    """A command in a session of its own. Its output can be read while it runs."""

    def __init__(self, agent: Agent, number: int) -> None:
        self._agent = agent
        self.number = number

    def file(self, suffix: str) -> Path:
        return self._agent.control / f"{self.number}.{suffix}"

    @property
    def pid(self) -> int:
        return self._event("started", DEFAULT_TIMEOUT)

    @property
    def stdout(self) -> str:
        return self.file("out").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self.file("err").read_text(errors="replace")

    def wait(self, timeout: float = DEFAULT_TIMEOUT) -> Outcome:
        return Outcome(self._event("ended", timeout), self.stdout, self.stderr)

    def wait_for_output(self, text: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Until `text` appears on standard output or standard error."""

        def printed() -> bool:
            return text in self.stdout or text in self.stderr

        ended = ("ended", self.number)
        self._agent.wait_until(
            lambda: ended in self._agent.events or printed(), timeout, f"{text!r} was printed"
        )
        if not printed():
            raise GuestError(f"the command ended without printing {text!r}: {self.stderr[-2000:]}")

    def kill(self, signal: Signals = Signals.SIGKILL) -> None:
        """Signal its whole process group."""
        self._agent.start(f"kill -{signal.value} -{self.pid}").wait(30)

    def finish(self, timeout: float) -> Outcome:
        """Like `wait`, but a job that overruns is killed."""
        try:
            return self.wait(timeout)
        except GuestError:
            if ("started", self.number) in self._agent.events:
                with suppress(GuestError):
                    self.kill()
            raise

    def _event(self, name: str, timeout: float) -> int:
        key = name, self.number
        self._agent.wait_until(lambda: key in self._agent.events, timeout, f"a command {name}")
        return self._agent.events[key]
