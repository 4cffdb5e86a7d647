"""Choosing a collector, and saying why one does not work."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from memaudit.capture.devmem import DevmemSource
from memaudit.capture.kcore import KcoreSource
from memaudit.errors import MemauditError, UnavailableError
from memaudit.images.source import Source


def _open_lime() -> Source:
    from memaudit.capture.lime import LimeSource

    return LimeSource()


_LOCAL: dict[str, Callable[[], Source]] = {
    "kcore": KcoreSource,
    "lime": _open_lime,
    "devmem": DevmemSource,
}


class Probe(NamedTuple):
    collector: str
    obstacle: str | None
    """Why it cannot read all of this machine's RAM, and what would mend that."""


def open_collector(
    via: str | None, *, qmp: Path | None = None, domain: str | None = None
) -> Source:
    """With no `via`: what `qmp` or `domain` implies, MEMAUDIT_VIA, or the least disturbing."""
    if qmp is not None or domain is not None or via in ("qemu", "libvirt"):
        return _open_guest(via, qmp, domain)
    via = via or os.environ.get("MEMAUDIT_VIA", "").strip().lower()
    if not via:
        return _open_least_disturbing()
    if via not in _LOCAL:
        raise MemauditError(f"{via!r} is no collector for this machine: use {', '.join(_LOCAL)}")
    try:
        return _LOCAL[via]()
    except UnavailableError as error:
        raise UnavailableError(f"cannot read memory via {via}: {error}") from None


def probe_collectors() -> list[Probe]:
    """Those that read this machine. Nothing is built or loaded."""
    from memaudit.capture.lime_module import check_lime

    checks: dict[str, Callable[[], object]] = {
        "kcore": lambda: KcoreSource().resources.close(),
        "lime": check_lime,
        "devmem": lambda: _open_whole_devmem().resources.close(),
    }
    probes = []
    for name, check in checks.items():
        try:
            check()
        except UnavailableError as error:
            probes.append(Probe(name, str(error)))
        else:
            probes.append(Probe(name, None))
    return probes


def _open_guest(via: str | None, qmp: Path | None, domain: str | None) -> Source:
    from memaudit.capture.hypervisor import LibvirtSource, QemuSource

    if qmp is not None and domain is None and via in (None, "qemu"):
        return QemuSource(qmp)
    if domain is not None and qmp is None and via in (None, "libvirt"):
        return LibvirtSource(domain)
    raise MemauditError("give --qmp SOCKET for --via qemu, or else --domain NAME for --via libvirt")


def _open_least_disturbing() -> Source:
    for opener in (KcoreSource, _open_whole_devmem):
        try:
            return opener()
        except UnavailableError:
            continue
    collectors_by_obstacle: dict[str, list[str]] = {}
    for name, obstacle in probe_collectors():
        advice = obstacle or f"would work, but taints the kernel: ask for it with --via {name}"
        collectors_by_obstacle.setdefault(advice, []).append(name)
    reasons = (f"{', '.join(names)}: {why}" for why, names in collectors_by_obstacle.items())
    raise UnavailableError(f"cannot read this machine's memory. {'; '.join(reasons)}")


def _open_whole_devmem() -> Source:
    source = DevmemSource()
    if source.strict:
        source.resources.close()
        raise UnavailableError("STRICT_DEVMEM allows only reserved ranges: ask with --via devmem")
    return source
