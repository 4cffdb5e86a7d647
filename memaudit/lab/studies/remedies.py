"""Every channel against every remedy."""

from dataclasses import dataclass, replace

from memaudit.channels.catalogue import MACHINE_CHANNELS
from memaudit.channels.plan import Step
from memaudit.lab.audit import boot
from memaudit.lab.guest import Guest
from memaudit.lab.services import SESSION, equipped, start_services
from memaudit.lab.studies import exposures
from memaudit.lab.studies.counting import (
    CRYPTSETUP,
    DROP_CACHES,
    PACKAGES,
    PATIENCE,
    SLAB_HOLES,
    left_of,
    parse_run,
    scan_ram,
    scan_whole,
)
from memaudit.lab.studies.study import Conditions, Rows, Study
from memaudit.render.study import Measurement
from memaudit.runs import Run
from memaudit.units import KIB, MIB

_SIZES = dict.fromkeys(MACHINE_CHANNELS, 1 * MIB) | {"ram": 32 * MIB, "pulse": 192 * KIB}
_CACHED_FILE = "memaudit seed --json -c stdout --size 4MiB 2>&1 >/scratch/kept; sync"
_CHANNELS_OF_ROW = {"swap-disk": ("swap",), "slab": ("unix", "tty"), "cached-file": ()}
_ROWS = (*MACHINE_CHANNELS, *_CHANNELS_OF_ROW)
# Their few pages would be reused by the next channel, and then no remedy could show its effect.
_ALONE = ("udp", "pipe")
_ENCRYPT_SWAP = (
    f"swapoff /dev/vdb; {CRYPTSETUP} open --type plain --cipher aes-xts-plain64 --key-size 512 "
    "--key-file /dev/urandom /dev/vdb swap && mkswap /dev/mapper/swap && swapon /dev/mapper/swap"
)


@dataclass(frozen=True)
class _Setting:
    append: str = ""
    encrypted_swap: bool = False
    private: bool = False
    afterwards: str = "true"


_SETTINGS = {
    "defaults": _Setting(),
    "init_on_free": _Setting("init_on_free=1"),
    "page_poison": _Setting("page_poison=1"),
    "drop_caches": _Setting(afterwards=DROP_CACHES),
    "init_on_free+drop_caches": _Setting("init_on_free=1", afterwards=DROP_CACHES),
    "encrypted-swap": _Setting(encrypted_swap=True),
    "wipe": _Setting(afterwards="memaudit wipe --yes --swap; [ $? != 2 ]"),
    "private": _Setting(private=True),
}


def _measure(name: str, conditions: Conditions) -> Rows:
    if name in exposures.SETTINGS:
        return exposures.measure(name, conditions)
    rows = [row for row in _ROWS if row in (conditions.rows or _ROWS)]
    if not rows:
        return {}
    setting = _SETTINGS[name]
    steps = _steps(rows)
    spec = replace(equipped(conditions.spec, steps), append=setting.append, packages=PACKAGES)
    with boot(spec) as guest:
        start_services(guest, steps)
        if setting.encrypted_swap and any(step.channel == "swap" for step in steps):
            guest.output(_ENCRYPT_SWAP)
        together = [row for row in rows if row not in _ALONE]
        counts: Rows = {}
        for batch in filter(None, [together, *([row] for row in rows if row in _ALONE)]):
            runs = _work(guest, setting, _steps(batch), "cached-file" in batch)
            guest.output(setting.afterwards, timeout=PATIENCE)
            counts |= _count(guest, runs, batch)
        return {row: counts[row] for row in rows}


def _steps(rows: list[str]) -> list[Step]:
    channels = {channel for row in rows for channel in _CHANNELS_OF_ROW.get(row, (row,))}
    return [Step(each, _SIZES[each]) for each in MACHINE_CHANNELS if each in channels]


def _work(guest: Guest, setting: _Setting, steps: list[Step], keeps_file: bool) -> list[Run]:
    plan = (f'[[seed]]\nchannel="{s.channel}"\nsize={s.size}\noptional=true\n' for s in steps)
    (guest.shared / "plan.toml").write_text("".join(plan))
    commands = [_CACHED_FILE] * keeps_file + ["memaudit seed --json /shared/plan.toml"] * any(steps)
    (guest.shared / "work").write_text("; echo @; ".join(commands))
    servers = [{"x11": "--x11", "pulse": "--audio"}.get(step.channel, "") for step in steps]
    wrapper = f"memaudit private {' '.join(servers)} --" if setting.private else ""
    printed = guest.output(f"{SESSION}{wrapper} sh -e /shared/work", timeout=PATIENCE)
    return list(map(parse_run, printed.split("\n@\n")))


def _count(guest: Guest, runs: list[Run], rows: list[str]) -> Rows:
    ram = scan_ram(guest)

    def count(row: str) -> Measurement:
        if row == "cached-file":
            return left_of(ram, runs[0], "stdout")
        if row == "swap-disk":
            on_disk = left_of(scan_whole(guest.disks[1]), runs[-1], "swap")
            return Measurement(on_disk.value, on_disk.seeded, note=on_disk.note)
        if row == "slab":
            parts = (left_of(ram, runs[-1], channel) for channel in _CHANNELS_OF_ROW[row])
            return Measurement(sum(each.owners.get(SLAB_HOLES, 0) for each in parts))
        return left_of(ram, runs[-1], row)

    return {row: count(row) for row in rows}


STUDY = Study(
    question="Which remedy clears which channel?",
    unit="Copies of stamps left after the programs have ended; zswap, zram and ksm are in pages.",
    settings=(*_SETTINGS, *exposures.SETTINGS),
    rows=(*_ROWS, *exposures.ROWS),
    measure=_measure,
)
