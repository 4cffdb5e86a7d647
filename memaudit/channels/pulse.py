"""A playback stream into a null sink of our own, which no speaker is attached to."""

from contextlib import closing

import numpy as np

from memaudit import stamp
from memaudit.buffer import LockedBuffer
from memaudit.channels.job import Job
from memaudit.channels.libpulse import Server, Stream
from memaudit.errors import UnavailableError
from memaudit.units import KIB

DEFAULT_SIZE = 512 * KIB
# PipeWire's own rate, at which it does not resample.
_RATE = 48_000
_BLOCK_SIZE = 32 * KIB
# Sinks and session managers settle while the lead-in plays; the tail pushes the last stamps out.
_LEAD_IN_BLOCKS = 2
_TAIL_BLOCKS = 32


def prepare(job: Job) -> Server:
    return job.until_exit.enter_context(closing(Server()))


def seed(job: Job, server: Server) -> str | None:
    sink = f"memaudit_{job.series.run}"
    # In the stream's own format, so that no sample is converted.
    module = server.load_module(
        "module-null-sink",
        f"sink_name={sink} format=s16le rate={_RATE} channels=2 norewinds=1 "
        "sink_properties='device.description=memaudit priority.session=0'",
    )
    if module is None:
        raise UnavailableError("the sound server refused a null sink: let it load modules")
    try:
        with (
            closing(Stream(server, f"{sink}.monitor", _RATE, _BLOCK_SIZE, play=False)) as monitor,
            closing(Stream(server, sink, _RATE, _BLOCK_SIZE, play=True)) as playback,
            LockedBuffer(2 * _BLOCK_SIZE) as staging,
        ):
            heard = _play(job, server, playback, _Listener(job, monitor, staging.view))
    finally:
        server.unload_module(module)
    return "heard whole on the null sink's monitor" if heard else None


class _Listener:
    """Follows the stamps on the monitor, past any silence between them."""

    def __init__(self, job: Job, monitor: Stream, staging: memoryview) -> None:
        self.heard = 0
        self._series = job.series
        self._monitor = monitor
        self._staging = np.frombuffer(staging, np.uint8)
        self._kept = 0

    def listen(self) -> None:
        self._monitor.read(self._take)

    def _take(self, audio: memoryview) -> None:
        for offset in range(0, len(audio), _BLOCK_SIZE):
            piece = np.frombuffer(audio[offset : offset + _BLOCK_SIZE], np.uint8)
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


def _play(job: Job, server: Server, playback: Stream, listener: _Listener) -> bool:
    def has_room() -> bool:
        listener.listen()
        return playback.has_room()

    def play(first_serial: int, size: int) -> None:
        """One block: `size` bytes of stamps, then silence."""

        def fill(block: memoryview) -> None:
            np.frombuffer(block, np.uint8).fill(0)
            stamp.fill(block[:size], job.series, first_serial)

        server.wait(has_room)
        playback.write(_BLOCK_SIZE, fill)

    for _ in range(_LEAD_IN_BLOCKS):
        play(0, 0)
    for offset in range(0, job.size, _BLOCK_SIZE):
        play(offset // stamp.SIZE, job.size - offset)
    for _ in range(_TAIL_BLOCKS):
        if listener.heard < job.stamps:
            play(0, 0)
    return listener.heard == job.stamps
