"""What this machine retains, and the setting that would mend each weakness. Changes nothing."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from memaudit.capture.collectors import probe_collectors
from memaudit.channels.seeding import probe_channels
from memaudit.linux.access import lockdown
from memaudit.linux.mor import MorState, mor_state
from memaudit.linux.swaps import active_swap, zswap_is_enabled
from memaudit.linux.zeroing import current_zeroing
from memaudit.remedies.swap_keys import Protection, protection
from memaudit.render.advice import FOR_WEAKNESS
from memaudit.text import decode_name

Status = Literal["ok", "weak", "unknown"]

_SWITCH = {True: "on", False: "off", None: "unknown"}
_RETAINS = {
    "zeroing": "all that programs and the kernel free, until it happens to be reused",
    "swap": "pages of any program, on disk, long after a shutdown",
    "zram": "pages of any program, compressed in RAM where no scan can search them",
    "zswap": "pages on their way to swap, compressed in RAM where no scan can search them",
    "hibernation": "all memory in use, written to swap, where it stays after the resume",
    "core dumps": "the memory of a program that crashes, in a file",
    "KSM": "equal pages of different programs as one, whose timing tells what the other holds",
    "MOR": "RAM across a reset, unless the firmware clears it anyway: `memaudit retention` tests",
    "lockdown": "nothing by itself, but root can read all that is retained",
}
_SWAP_STATES: dict[Protection, tuple[str, bool | None]] = {
    "plain": ("plain", True),
    "lasting key": ("encrypted with a lasting key, which opens old pages too", True),
    "throwaway key": ("encrypted with a throwaway key", False),
    "unknown key": ("encrypted, but /etc/crypttab does not say with what key", None),
    "unknown": ("on a device that cannot be traced", None),
}
_MOR_IS_WEAK: dict[MorState, bool | None] = {"requested": False, "unknown": None}


class Check(msgspec.Struct):
    name: str
    state: str
    status: Status
    retains: str | None = None
    remedy: str | None = None


class Diagnosis(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    kernel: str
    collectors: dict[str, str | None]
    """For each, why it would not work, or None if it would."""
    channels: dict[str, str | None]
    checks: list[Check]


def diagnose() -> Diagnosis:
    mor, level = mor_state(), lockdown()
    return Diagnosis(
        kernel=os.uname().release,
        collectors=dict(probe_collectors()),
        channels=probe_channels(),
        checks=[
            *_zeroing(),
            *_swap(),
            _hibernation(),
            _core_dumps(),
            _switch("KSM", _setting("/sys/kernel/mm/ksm/run") == "1" or _ksm_holds_pages()),
            _check("MOR", mor, _MOR_IS_WEAK.get(mor, True)),
            _check("lockdown", level or "none", level != "confidentiality"),
        ],
    )


def _check(name: str, state: str, weak: bool | None, topic: str = "") -> Check:
    if weak is False:
        return Check(name, state, "ok")
    remedy = FOR_WEAKNESS.get(topic or name)
    status: Status = "weak" if weak else "unknown"
    return Check(name, state, status, _RETAINS[topic or name], remedy.text if remedy else None)


def _switch(name: str, is_on: bool) -> Check:
    return _check(name, _SWITCH[is_on], is_on)


def _zeroing() -> Iterator[Check]:
    on_free, on_alloc, poisoning = current_zeroing()
    freed = _check(
        "init_on_free", _SWITCH[on_free], None if on_free is None else not on_free, "zeroing"
    )
    if poisoning:
        freed.retains = "freed kernel objects, such as small packets: poisoning erases pages only"
    yield freed
    handed_out = _check("init_on_alloc", _SWITCH[on_alloc], False)
    if not (on_alloc or on_free):
        handed_out.status = "unknown" if None in (on_alloc, on_free) else "weak"
        handed_out.retains = "old data inside the kernel's new allocations"
        handed_out.remedy = freed.remedy
    yield handed_out
    yield _check("page_poison", _SWITCH[poisoning], False)


def _swap() -> Iterator[Check]:
    areas = {decode_name(bytes(path)): protection(path) for path in active_swap()}
    in_ram = [name for name, kind in areas.items() if kind == "zram"]
    for name, kind in areas.items():
        if kind != "zram":
            state, weak = _SWAP_STATES[kind]
            yield _check("swap", f"{name}: {state}", weak)
    if len(in_ram) == len(areas):
        yield _check("swap", "none on disk", False)
    yield _check(
        "zram", f"swap on {', '.join(in_ram)}" if in_ram else "no swap on it", bool(in_ram)
    )
    enabled = zswap_is_enabled()
    yield _check("zswap", _SWITCH[enabled], enabled and bool(areas))


def _hibernation() -> Check:
    if "disk" not in _setting("/sys/power/state").split():
        return _check("hibernation", "off", False)
    if all(protection(path) in ("zram", "throwaway key") for path in active_swap()):
        return _check("hibernation", "allowed, but no swap would keep an image", False)
    return _check("hibernation", "possible", True)


def _core_dumps() -> Check:
    pattern = _setting("/proc/sys/kernel/core_pattern")
    nameless = not pattern and _setting("/proc/sys/kernel/core_uses_pid") == "0"
    if nameless or pattern in ("|/bin/false", "|/usr/bin/false", "|/bin/true", "/dev/null"):
        return _check("core dumps", "off", False)
    # A limit of zero does not stop dumps to a program or a socket.
    if pattern.startswith(("|", "@")):
        return _check("core dumps", f"handed to {pattern.split()[0].lstrip('|@')}", True)
    soft, hard = resource.getrlimit(resource.RLIMIT_CORE)
    if not hard:
        return _check("core dumps", "off for this login, by its hard limit", False)
    return _check("core dumps", "on" if soft else "off, but any program may raise its limit", True)


def _ksm_holds_pages() -> bool:
    """Stopping KSM leaves merged pages merged."""
    return _setting("/sys/kernel/mm/ksm/pages_shared") not in ("", "0")


def _setting(path: str) -> str:
    """Empty where the kernel lacks the feature."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except FileNotFoundError:
        return ""
