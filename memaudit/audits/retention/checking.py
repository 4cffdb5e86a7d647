"""Read what is left of a trial, from this machine or from an image."""

import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import stringzilla
from pyroaring import BitMap

from memaudit import state
from memaudit.audits.retention import reservation
from memaudit.audits.retention.hardware import describe_boot, describe_hardware
from memaudit.audits.retention.pages import Frames
from memaudit.audits.retention.survey import Survey
from memaudit.audits.retention.verdict import judge
from memaudit.capture.devmem import WITHHELD
from memaudit.errors import MemauditError, UnavailableError
from memaudit.files import write_atomically
from memaudit.history.trials import Boot, Measurement, Trial
from memaudit.images.source import Source, gap_doubts
from memaudit.kernel.completeness import judge_completeness
from memaudit.kernel.notes import find_note_pages
from memaudit.progress import Progress, silent
from memaudit.ranges import PAGE_SIZE, Range, merge_gaps
from memaudit.scanner.sequential import PassBuffer
from memaudit.scanner.window import Window
from memaudit.stamp import Series
from memaudit.units import KIB, format_duration

_BLOCK_SIZE = 512 * KIB
_LATEST_CHECK_SECONDS = _LONGEST_REBOOT_SECONDS = 600
# A kernel's log goes on with "n" or "ff". Spelt out, this file would pass for such a log.
_ZEROING_REPORT = b", heap free:o"


def save_frames(trial: Trial, frames: Frames) -> None:
    bitmap = BitMap(memoryview(frames))  # type: ignore[arg-type]
    bitmap.run_optimize()
    write_atomically(trial.path(".pages"), bitmap.serialize())


def check(trial: Trial, image: Path | None, progress: Progress = silent) -> Trial:
    """The trial as this reading shows it. It is saved, unless an earlier reading is better."""
    measured = _measure(trial, image, progress)
    checked = msgspec.structs.replace(trial, measurement=measured)
    for each in (trial, checked):
        judge(each)
    stands = _outranks(trial, checked)
    if stands:
        measured.notes.append(f"the earlier check stays on record: {trial.summary}")
        if trial.verdict == "found":
            measured.doubts.append("an earlier check of this trial did find data")
            judge(checked)
    (trial if stands else checked).save()
    return checked


def _outranks(earlier: Trial, later: Trial) -> bool:
    """Data that either reading found did survive. Otherwise memory only wears as a boot goes on."""
    if (earlier.verdict == "found") != (later.verdict == "found"):
        return earlier.verdict == "found"
    measured = earlier.measurement
    return bool(measured and measured.live and not measured.share("unread"))


def booted_at() -> datetime:
    return datetime.fromtimestamp(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME), UTC)


def _measure(trial: Trial, image: Path | None, progress: Progress) -> Measurement:
    _require_reboot(trial, state.boot_id())
    frames = _load_frames(trial)
    with _open_image(trial, image) if image else _open_machine(frames) as source:
        survey = Survey(Series(trial.run, "retention"), frames)
        # A copy of the reserved range alone starts at 0.
        shift = trial.span.start if source.ranges == [Range(0, trial.span.size)] else 0
        reports: set[bool] = set()
        note_pages: list[int] = []
        done = 0
        for window in PassBuffer(_BLOCK_SIZE, survey.reach).windows(source):
            survey.add(window._replace(address=window.address + shift))
            if image:
                reports |= _zeroing_reports(window)
                note_pages += find_note_pages(window.data, window.address)
            progress(done := done + window.stop - window.start, source.expected_size)
        source.finish()
        if image:
            _judge_image(source, note_pages)
        # A whole kernel's own log outranks a guess from the time of a file.
        if _is_this_boot(trial, source) and (source.origin.boot_id or not reports):
            measured = survey.finish(source, describe_boot(), still_reserved=_is_reserved(frames))
            measured.doubts += _doubts_here(trial, measured, done)
            return measured
        boot = Boot(
            boot_id=source.origin.boot_id,
            kernel=source.origin.kernel,
            zeroes_free_pages=max(reports, default=None),
        )
        measured = survey.finish(source, boot, still_reserved=False)
        if trial.method == "free":
            measured.doubts += _doubts_about_size(trial, done)
        if not boot.boot_id:
            measured.notes.append("the image does not name its boot: a reboot is taken on trust")
        return measured


def _judge_image(source: Source, note_pages: list[int]) -> None:
    """Stamps may have moved into any part that it lacks."""
    judge_completeness(source, note_pages)
    # /dev/mem is meant to give the reserved range alone.
    source.doubts += gap_doubts(merge_gaps([gap for gap in source.gaps if gap.reason != WITHHELD]))


def _doubts_here(trial: Trial, measured: Measurement, ram_size: int) -> Iterator[str]:
    if describe_hardware().board != trial.hardware.board:
        yield f"the trial was armed on another board: {trial.hardware.board}"
    away = (booted_at() - trial.armed_at).total_seconds()
    if trial.restarted_itself and trial.event == "warm" and away > _LONGEST_REBOOT_SECONDS:
        yield f"this boot began {format_duration(away)} after the reboot, and may be a later one"
    if not measured.still_reserved:
        yield from _doubts_about_size(trial, ram_size)
        uptime = ((measured.origin.captured_at or datetime.now(UTC)) - booted_at()).total_seconds()
        if uptime > _LATEST_CHECK_SECONDS:
            yield f"this boot had been using the tested memory for {format_duration(uptime)}"


def _doubts_about_size(trial: Trial, ram_size: int) -> Iterator[str]:
    if trial.size < ram_size / 4:
        yield "under a quarter of RAM was tested, unreserved: the boot may have used all of that"


def _require_reboot(trial: Trial, boot_id: str | None) -> None:
    if boot_id == trial.boot.boot_id:
        raise MemauditError(
            f"no reboot has happened since trial {trial.run} was armed, so there is no verdict: "
            "reboot or cut the power first"
        )


def _load_frames(trial: Trial) -> Frames:
    path = trial.path(".pages")
    with suppress(ValueError, IndexError):
        frames = np.frombuffer(BitMap.deserialize(path.read_bytes()).to_array(), np.uint32)
        if len(frames):
            return frames
    raise MemauditError(f"{path} is damaged: restore it, or arm a new trial")


def _open_image(trial: Trial, path: Path) -> Source:
    from memaudit.images.opening import open_image

    source = open_image(path)
    origin = source.origin
    try:
        _require_reboot(trial, origin.boot_id)
        if origin.captured_at and origin.captured_at < trial.armed_at:
            raise MemauditError(f"{path} is older than trial {trial.run}: capture after the reboot")
        if origin.host not in (None, trial.host):
            source.doubts.append(f"the image is from {origin.host}, the trial from {trial.host}")
    except MemauditError:
        source.resources.close()
        raise
    return source


def _open_machine(frames: Frames) -> Source:
    from memaudit.capture.collectors import open_collector

    if _is_reserved(frames):
        # Under lockdown nothing reads the range, and the verdict will say so.
        with suppress(UnavailableError):
            return open_collector("devmem")
    return open_collector(None)


def _is_reserved(frames: Frames) -> bool:
    edges = [(each.start // PAGE_SIZE, each.end // PAGE_SIZE) for each in reservation.usable()]
    return sum(int(np.ptp(frames.searchsorted(pair))) for pair in edges) == len(frames)


def _is_this_boot(trial: Trial, source: Source) -> bool:
    origin = source.origin
    if origin.boot_id:
        return origin.boot_id == state.boot_id()
    recent = origin.captured_at is not None and origin.captured_at >= booted_at()
    return recent and trial.host == socket.gethostname()


def _zeroing_reports(window: Window) -> set[bool]:
    """Whether init_on_free was on, by each kernel log that starts here."""
    text, reports, position = stringzilla.Str(window.data), set(), window.start
    while 0 <= (position := text.find(_ZEROING_REPORT, position)) < window.stop:
        position += len(_ZEROING_REPORT)
        if (letter := bytes(window.data[position : position + 1])) in (b"n", b"f"):
            reports.add(letter == b"n")
    return reports
