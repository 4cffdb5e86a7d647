"""Sizes and durations as people type and read them."""

import re

from memaudit.errors import MemauditError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_BYTES_PER_UNIT = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in (
        (("ms",), 0.001),
        (("", "s", "sec", "second", "seconds"), 1),
        (("m", "min", "minute", "minutes"), 60),
        (("h", "hour", "hours"), 3600),
        (("d", "day", "days"), 86400),
        (("w", "week", "weeks"), 604800),
    )
    for name in names
}
_QUANTITY = re.compile(r"\s*(\d{1,18}(?:\.\d{1,9})?)\s*([a-z]*)\s*", re.ASCII)


def parse_size(text: str) -> int:
    """`64M` and `64MiB` are binary, as in QEMU and dd; `64MB` is decimal."""
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _BYTES_PER_UNIT:
        raise MemauditError(f"{text!r} is not a size: write it like 4096, 512KiB, 64MiB or 2GiB")
    return int(float(match[1]) * _BYTES_PER_UNIT[match[2]])


def parse_duration(text: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise MemauditError(f"{text!r} is not a duration: write it like 30s, 5m, 12h or 7d")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + f" {unit}"


def format_duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds / length:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.3g} s"
