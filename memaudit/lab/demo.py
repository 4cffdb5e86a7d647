"""One plan on two kernel settings, before and after a warm reboot."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec
from rich.console import RenderableType

from memaudit.channels.plan import load_plan
from memaudit.lab.audit import GuestAudit, boot, check_output_folder
from memaudit.lab.cache import log
from memaudit.lab.guest import Guest
from memaudit.lab.services import equipped, start_services
from memaudit.lab.spec import GuestSpec
from memaudit.render.terminal import percent, plain, table
from memaudit.result import Needle, Result
from memaudit.state import data_folder

_SETTINGS = {"default": "", "init_on_free=1": "init_on_free=1"}
_HEADINGS = {"ram": "Freed RAM", "tcp": "Socket", "x11": "Window", "pulse": "Sound"}
_PLAN = data_folder("stamps") / "demo.toml"
# Named segments, unlike those of memfd, outlive a client that crashes.
_POSIX_SEGMENTS = "echo enable-memfd=no >/etc/pulse/client.conf"


class Observation(msgspec.Struct):
    setting: str
    rebooted: bool
    result: Result


def run_demo(spec: GuestSpec, folder: Path) -> list[Observation]:
    check_output_folder(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    spec = equipped(replace(spec, lime=True), load_plan(str(_PLAN)).seed)
    with ExitStack() as stack:
        guests = {
            setting: stack.enter_context(boot(replace(spec, append=option)))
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
    guest.output(_POSIX_SEGMENTS)
    start_services(guest, load_plan(str(_PLAN)).seed)
    log.info("%s: programs fill RAM, a socket, a window and sound with stamps, and end", setting)
    audit.seed(_PLAN)
    log.info("%s: capturing with LiME, and scanning", setting)
    exited = audit.scan(audit.capture("exited"))
    log.info("%s: rebooting warm, then capturing and scanning again", setting)
    guest.reset()
    rebooted = audit.scan(audit.capture("rebooted"))
    return [Observation(setting, False, exited), Observation(setting, True, rebooted)]


def describe(observations: list[Observation]) -> Iterator[RenderableType]:
    first = observations[0].result
    yield plain("")
    yield plain("How much of a program's data is still in memory after it has ended?", "bold")
    yield plain("Four programs each handled numbered stamps. This share of them was found again:")
    headings = ("Kernel", "After", *(f">{heading}" for heading in _HEADINGS.values()))
    seeded = ("", "(stamps seeded)", *(_needle(first, channel).seeded for channel in _HEADINGS))
    yield table(headings, [*map(_row, observations), seeded])
    for observation in observations:
        if not observation.rebooted and observation.result.owners:
            yield plain(f"{observation.setting}, mostly held by:")
            yield from _main_holders(observation.result)
    yield plain("")
    yield plain("By default Linux does not erase the memory that it frees, nor does a warm reboot.")
    yield plain("The boot option init_on_free=1 erases what is freed, but not what servers keep.")
    yield plain("The sound client crashed, and used PulseAudio's enable-memfd=no.", "dim")
    yield plain(f"Measured on Linux {first.origin.kernel} in a QEMU guest, not on hardware.", "dim")


def _row(observation: Observation) -> tuple[str | None, ...]:
    needles = (_needle(observation.result, channel) for channel in _HEADINGS)
    left = (percent(needle.survived) if needle.distinct else "none" for needle in needles)
    return observation.setting, "warm reboot" if observation.rebooted else "exit", *left


def _main_holders(result: Result) -> Iterator[RenderableType]:
    for channel, heading in _HEADINGS.items():
        name = _needle(result, channel).name
        if owners := [owner for owner in result.owners if owner.needle == name]:
            yield plain(f"  {heading}: {max(owners, key=lambda owner: owner.count).label}")


def _needle(result: Result, channel: str) -> Needle:
    return next(each for each in result.needles if each.channel == channel)
