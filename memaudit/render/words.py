"""Wording that the page, the terminal and the daily mail share."""

from datetime import datetime

from memaudit.history.timeline import Curve, in_utc
from memaudit.render.report import Report
from memaudit.result import OwnerKind, Result
from memaudit.text import counted
from memaudit.units import format_duration

KIND_NAMES: dict[OwnerKind, str] = {
    "free": "Freed pages",
    "process": "Processes",
    "file": "Cached files",
    "shm": "Shared memory",
    "pipe": "Pipes",
    "socket": "Sockets",
    "tty": "Terminals",
    "graphics": "Graphics",
    "slab": "Kernel slabs",
    "kernel-stack": "Kernel stacks",
    "vmalloc": "vmalloc",
    "kernel-image": "Kernel image",
    "page-table": "Page tables",
    "reserved": "Reserved",
    "swap": "Swap",
    "unknown": "Unknown",
}


def format_time(moment: datetime) -> str:
    return f"{in_utc(moment):%Y-%m-%d %H:%M} UTC"


def half_life(curve: Curve) -> str:
    if curve.half_life_seconds is None:
        return f"none: {curve.no_half_life}"
    return format_duration(curve.half_life_seconds)


def stamps_left(result: Result) -> int:
    return sum(each.distinct or 0 for each in result.needles if each.kind == "stamp")


def matches(result: Result) -> int:
    """Occurrences of secrets and rules, whole or in part."""
    return sum(each.copies + each.fragments for each in result.needles if each.kind != "stamp")


def fleet_summary(report: Report) -> str:
    hosts = counted(len(report.hosts), "host")
    if report.verdict == "found":
        found = sum(host.verdict == "found" for host in report.hosts)
        return f"Traces are left on {found:,} of {hosts}."
    if report.verdict == "clean":
        return f"Nothing was found on {hosts}."
    unproven = sum(host.stale or host.verdict != "clean" for host in report.hosts)
    return f"Nothing was found, but that proves nothing for {unproven:,} of {hosts}."
