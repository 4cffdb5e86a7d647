"""A playback stream into a null sink of our own, which no speaker is attached to."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np

from memaudit import stamp
from memaudit.buffer import LockedBuffer
from memaudit.channels.job import Job
from memaudit.channels.libpulse import BLOCK_SIZE, RATE, Server, Stream
from memaudit.errors import UnavailableError
from memaudit.linux.this_process import uninterrupted
from memaudit.units import KIB

DEFAULT_SIZE = 384 * KIB
# Sinks and session managers settle while the lead-in plays.
_LEAD_IN_BLOCKS = 2
_ECHO_SECONDS = 10


def prepare(job: Job) -> Server:
    return job.until_exit.enter_context(closing(Server()))


def seed(job: Job, server: Server) -> str | None:
    sink = f"memaudit_{job.series.run}"
    with ExitStack() as stack:
        with uninterrupted():
            stack.callback(server.unload_module, _create_sink(server, sink))
        monitor = stack.enter_context(closing(Stream(server, f"{sink}.monitor", play=False)))
        playback = stack.enter_context(closing(Stream(server, sink, play=True)))
        staging = stack.enter_context(LockedBuffer(2 * BLOCK_SIZE))
        heard = _play(job, server, playback, monitor, Listener(job, staging.view))
    return "heard whole on the null sink's monitor" if heard else None


def _create_sink(server: Server, name: str) -> int:
    # In the stream's own format, so that no sample is converted.
    module = server.load_module(
        "module-null-sink",
        f"sink_name={name} format=s16le rate={RATE} channels=2 norewinds=1 "
        "sink_properties='device.description=memaudit priority.session=0'",
    )
    if module is None:
        raise UnavailableError("the sound server refused a null sink: let it load modules")
    return module


class Listener:
    """Follows the stamps on the monitor, past any silence between them."""

    def __init__(self, job: Job, staging: memoryview) -> None:
        self.heard = 0
        self._series = job.series
        self._staging = np.frombuffer(staging, np.uint8)
        self._kept = 0

    def take(self, audio: memoryview) -> None:
        for offset in range(0, len(audio), BLOCK_SIZE):
            piece = np.frombuffer(audio[offset : offset + BLOCK_SIZE], np.uint8)
            self._staging[self._kept : self._kept + len(piece)] = piece
            rest = self._count(self._staging[: self._kept + len(piece)])
            self._kept = len(rest)
            self._staging[: self._kept] = rest

    def _count(self, audio: np.ndarray) -> np.ndarray:
        """Returns the start of a stamp whose end is yet to come."""
        while len(sound := np.flatnonzero(audio == stamp.MAGIC_BYTE)):
            audio = audio[sound[0] :]
            starts = audio[: len(audio) // stamp.SIZE * stamp.SIZE : stamp.SIZE]
            if not (count := int(np.append(starts != stamp.MAGIC_BYTE, True).argmax())):
                return audio
            if stamp.is_filled(audio[: count * stamp.SIZE].data, self._series, self.heard):
                self.heard += count
            audio = audio[count * stamp.SIZE :]
        return audio[:0]


def _play(job: Job, server: Server, playback: Stream, monitor: Stream, listener: Listener) -> bool:
    def wait(condition: Callable[[], bool]) -> None:
        def listen_and_check() -> bool:
            monitor.read(listener.take)
            return condition()

        server.wait(listen_and_check)

    for _ in range(_LEAD_IN_BLOCKS):
        wait(playback.has_room)
        with playback.block(BLOCK_SIZE) as block:
            np.frombuffer(block, np.uint8).fill(0)
    for offset in range(0, job.size, BLOCK_SIZE):
        wait(playback.has_room)
        with playback.block(min(BLOCK_SIZE, job.size - offset)) as block:
            stamp.fill(block, job.series, offset // stamp.SIZE)
    playback.drain()
    deadline = time.monotonic() + _ECHO_SECONDS
    wait(lambda: listener.heard == job.stamps or time.monotonic() > deadline)
    return listener.heard == job.stamps
