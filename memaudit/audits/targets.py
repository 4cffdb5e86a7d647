"""Open what the user named, and scan it."""

from pathlib import Path

from memaudit.audits.needles import Query
from memaudit.audits.scan import Audit
from memaudit.errors import MemauditError
from memaudit.files import read_text
from memaudit.progress import Progress, silent
from memaudit.ranges import Range, merge
from memaudit.result import Result


def scan_image(
    query: Query,
    path: Path,
    *,
    iomem: Path | None = None,
    machine: str | None = None,
    verify: bool = False,
    progress: Progress = silent,
) -> Result:
    from memaudit.images.flat import MACHINES
    from memaudit.images.opening import open_image

    if machine and (machine := machine.lower()) not in MACHINES:
        raise MemauditError(f"no machine is named {machine!r}: use {', '.join(MACHINES)}")
    audit = Audit(query)
    ram = _read_iomem(iomem) if iomem else []
    with open_image(path, ram=ram, machine=MACHINES.get(machine or ""), verify=verify) as source:
        return audit.run([source], progress)


def scan_process(query: Query, pid: int, progress: Progress = silent) -> Result:
    from memaudit.capture.process import ProcessSource

    audit = Audit(query)
    with ProcessSource(pid) as source:
        return audit.run([source], progress)


def scan_collected(
    query: Query,
    via: str | None = None,
    qmp: Path | None = None,
    domain: str | None = None,
    progress: Progress = silent,
) -> Result:
    """This machine, or one of its guests from outside."""
    from memaudit.audits.live import scan_machine
    from memaudit.capture.collectors import open_collector

    if not (qmp or domain or via in ("qemu", "libvirt")):
        return scan_machine(query, via, progress=progress)
    audit = Audit(query)
    with open_collector(via, qmp=qmp, domain=domain) as source:
        return audit.run([source], progress)


def _read_iomem(path: Path) -> list[Range]:
    from memaudit.linux.iomem import parse_ram

    text = "\n".join(line.rstrip() for line in read_text(path).splitlines())
    if ram := merge(each for each in parse_ram(text) if each.size > 1):
        return ram
    raise MemauditError(f"{path} gives no System RAM: copy /proc/iomem as root, in the same boot")
