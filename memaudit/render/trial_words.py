"""Wording about retention trials that the verdict, the terminal and the page share."""

from memaudit.history.trials import Event, Fate, Trial
from memaudit.units import format_duration, format_size

EVENT_NAMES: dict[Event | None, str] = {
    "warm": "Warm reboot",
    "kexec": "kexec",
    "soft-off": "Soft-off",
    "power-cut": "Power cut",
    None: "Not stated",
}
FATE_NAMES: dict[Fate, str] = {
    "intact": "Intact",
    "decayed": "Decayed, still recognisable",
    "scrambled": "Retained but scrambled",
    "ground": "Decayed to the ground state",
    "cleared": "Cleared",
    "overwritten": "Overwritten by firmware or the boot",
    "random": "Looks random",
    "unread": "Not read",
}


def event_phrase(trial: Trial) -> str:
    time = f" of {format_duration(trial.off_seconds)}" if trial.off_seconds else ""
    return {
        "warm": "a warm reboot",
        "kexec": "a kexec",
        "soft-off": f"a soft-off{time}",
        "power-cut": f"a power cut{time}",
        None: "the restart",
    }[trial.event]


def tested_memory(trial: Trial) -> str:
    size = format_size(trial.size)
    if trial.method == "free":
        return f"{size} of free RAM"
    return f"{size} reserved at {trial.span.start:#x}"


def error_rate(rate: float | None) -> str | None:
    """Three digits, however small."""
    return None if rate is None else f"{100 * rate:.3g}%" if rate >= 1e-6 or not rate else "<1e-6"


def facts(trial: Trial) -> list[tuple[str, str]]:
    """What someone needs to compare this trial with another."""
    hardware, measured = trial.hardware, trial.measurement
    states = {"when armed": trial.boot.mor, "when checked": measured and measured.boot.mor}
    known = {when: mor for when, mor in states.items() if mor not in (None, "no UEFI")}
    rows = [
        ("Tested", tested_memory(trial)),
        ("Board", hardware.board),
        ("Firmware", hardware.firmware),
        *(("Memory", dimm) for dimm in hardware.dimms),
        ("Overwrite request (MOR)", ", ".join(f"{mor} {when}" for when, mor in known.items())),
        ("Temperature", None if trial.temperature is None else f"{trial.temperature:g} °C"),
        *(("Note", note) for note in trial.notes + (measured.notes if measured else [])),
    ]
    return [(name, value) for name, value in rows if value]
