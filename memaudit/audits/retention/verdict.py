"""What a measurement means, given what happened to the machine."""

from collections.abc import Iterator

from memaudit.history.trials import RETAINED, Measurement, Trial
from memaudit.render.terminal import percent
from memaudit.render.trial_words import event_phrase
from memaudit.result import decide
from memaudit.text import counted
from memaudit.units import format_size

# A boot leaves some compressed data of its own. A scrambler or a cipher covers whole modules.
_RANDOM_LIMIT = 0.05
_MOST = 0.5


def judge(trial: Trial) -> None:
    """Fill in its verdict, summary and doubts."""
    if not (measured := trial.measurement):
        return
    event = event_phrase(trial)
    evidence = _evidence(trial, measured, event)
    trial.doubts = list(measured.doubts)
    if unread := measured.bytes_by_fate.get("unread"):
        trial.doubts.append(f"{format_size(unread)} of the tested memory was not read")
    if not evidence and measured.share("unread") < 1:
        trial.doubts += _doubts(trial, measured)
    trial.verdict = decide(bool(evidence), trial.doubts)
    if evidence:
        trial.summary = evidence
    elif trial.doubts:
        trial.summary = f"No data was found after {event}, but that proves nothing:"
    elif measured.share("ground") >= _MOST:
        trial.summary = f"Nothing survived {event}: the memory decayed to its ground state."
    else:
        trial.summary = f"Nothing survived {event}: the firmware cleared the tested memory."


def _evidence(trial: Trial, measured: Measurement, event: str) -> str | None:
    flipped = f"{percent(measured.bit_error_rate or 0)} of bits flipped"
    if measured.moved:
        stamps = counted(measured.recovered, "stamp")
        return f"Data survived {event}: {stamps} at other addresses, with {flipped}."
    if mask := measured.mask:
        return (
            f"Data was retained but scrambled after {event}: it lies under an XOR mask that repeats"
            f" every {format_size(mask.period)}, with {percent(mask.error_rate)} of bits flipped."
        )
    if share := measured.share(*RETAINED):
        state = f"with {flipped}" if measured.bit_error_rate else "bit for bit"
        return f"Data survived {event}: {percent(share)} of the tested memory, {state}."
    if measured.recovered:
        return f"Data survived {event}: {measured.recovered:,} of {trial.stamps:,} stamps."
    if rate := measured.faint_error_rate:
        return f"A faint trace survived {event}: {rate:.2%} of bits flipped, and chance gives 50%."
    return None


def _doubts(trial: Trial, measured: Measurement) -> Iterator[str]:
    if (share := measured.share("random")) > _RANDOM_LIMIT:
        yield (
            f"{percent(share)} of the memory looks random: it may have decayed, or be scrambled"
            " or encrypted with a new key. No repeating mask was found"
        )
    elif measured.share("ground") >= _MOST:
        if trial.event not in ("soft-off", "power-cut"):
            yield "the memory looks fully decayed: if it had no power, say so with `--event`"
    elif measured.share("cleared") >= _MOST:
        yield from _doubts_about_zeros(trial, measured)
    elif not measured.share("unread"):
        yield "other data was written over the memory, so nothing shows whether it had been kept"


def _doubts_about_zeros(trial: Trial, measured: Measurement) -> Iterator[str]:
    if trial.method == "free" and trial.boot.zeroes_free_pages is not False:
        yield "the kernel that armed it may have zeroed the stamps (init_on_free): reserve a range"
    elif not measured.still_reserved and measured.boot.zeroes_free_pages:
        yield "the zeros may come from the new kernel (init_on_free=1): reserve a range"
    elif not measured.still_reserved and measured.boot.zeroes_free_pages is None:
        yield "the zeros may come from the new kernel: nothing shows that its init_on_free was off"
    elif trial.event is None:
        yield (
            "the memory was cleared, which counts only after a warm reboot: say what happened"
            " with `memaudit retention note --event`"
        )
    elif trial.event == "kexec":
        yield "the memory was cleared, but kexec runs no firmware: a kernel or a loader did it"
    elif trial.event != "warm":
        yield (
            "the memory was cleared at power-on: the firmware may hide modules that do retain"
            " data, and would give it up in another machine"
        )
