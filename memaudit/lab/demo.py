"""One plan on two kernel settings, before and after a warm reboot."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec
from rich.console import RenderableType

from memaudit.lab.audit import GuestAudit, boot, check_output_folder
from memaudit.lab.cache import log
from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.render.terminal import percent, plain, table
from memaudit.result import Needle, Result
from memaudit.state import data_folder

_SETTINGS = {"default": "", "init_on_free=1": "init_on_free=1"}
_CHANNELS = ("ram", "tcp")


class Observation(msgspec.Struct):
    setting: str
    rebooted: bool
    result: Result


def run_demo(spec: GuestSpec, folder: Path) -> list[Observation]:
    check_output_folder(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        guests = {
            setting: stack.enter_context(boot(replace(spec, append=option, lime=True)))
            for setting, option in _SETTINGS.items()
        }
        pool = stack.enter_context(ThreadPoolExecutor())
        # After Ctrl-C, this is what ends the threads that the pool waits for.
        for guest in guests.values():
            stack.callback(guest.kill)
        jobs = [pool.submit(_observe, *each, folder) for each in guests.items()]
        return [observation for job in jobs for observation in job.result()]


def _observe(setting: str, guest: Guest, folder: Path) -> list[Observation]:
    folder /= setting.partition("=")[0]
    folder.mkdir(mode=0o700)
    audit = GuestAudit(guest, folder, "lime")
    log.info("%s: a program fills RAM and a TCP socket with stamps, and exits", setting)
    audit.seed(data_folder("stamps") / "lifetime.toml")
    log.info("%s: capturing with LiME, and scanning", setting)
    exited = audit.scan(audit.capture("exited"))
    log.info("%s: rebooting warm, then capturing and scanning again", setting)
    guest.reset()
    rebooted = audit.scan(audit.capture("rebooted"))
    return [Observation(setting, False, exited), Observation(setting, True, rebooted)]


def describe(observations: list[Observation]) -> Iterator[RenderableType]:
    first = observations[0].result
    ram, tcp = (_needle(first, channel).seeded for channel in _CHANNELS)
    yield plain("")
    yield plain("What is still in memory after the program has ended?", "bold")
    yield plain(
        f"A program put {ram:,} numbered stamps in its RAM, sent {tcp:,} over TCP, and exited."
    )
    headings = ("Kernel", "After", ">RAM stamps left", ">TCP stamps left", "Mostly in")
    yield table(headings, map(_row, observations))
    yield plain("By default Linux does not erase the memory that it frees, nor does a warm reboot.")
    yield plain("The boot option init_on_free=1 erases each page as it is freed.")
    yield plain(f"Measured on Linux {first.origin.kernel} in a QEMU guest, not on hardware.", "dim")


def _row(observation: Observation) -> tuple[str | None, ...]:
    needles = (_needle(observation.result, channel) for channel in _CHANNELS)
    left = [f"{n.distinct:,} ({percent(n.survived)})" if n.distinct else "none" for n in needles]
    owners: Counter[str] = Counter()
    for owner in observation.result.owners:
        owners[owner.label] += owner.count
    moment = "warm reboot" if observation.rebooted else "exit"
    return observation.setting, moment, *left, max(owners, key=owners.__getitem__, default=None)


def _needle(result: Result, channel: str) -> Needle:
    return next(each for each in result.needles if each.channel == channel)
