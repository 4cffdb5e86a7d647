from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from memaudit.cli.options import PATH
from memaudit.cli.output import progress_bar
from memaudit.cli.scanning import check_page, read_secrets, report, scan_options
from memaudit.errors import MemauditError

if TYPE_CHECKING:
    from memaudit.audits.needles import Query
    from memaudit.progress import Progress
    from memaudit.result import Result


@click.command("scan")
@click.argument("image", type=PATH, required=False)
@click.option("--pid", type=click.IntRange(1), help="Scan this process.")
@click.option("--via", metavar="COLLECTOR", help="kcore, lime, devmem, qemu or libvirt.")
@click.option("--qmp", type=PATH, metavar="SOCKET", help="Scan this QEMU guest from outside.")
@click.option("--domain", metavar="NAME", help="Scan this libvirt domain from outside.")
@click.option("--run", "run_ids", metavar="ID", multiple=True, help="Count only this run's stamps.")
@click.option("--decayed", is_flag=True, help="Also recognise stamps whose bits have flipped.")
@click.option("--no-owners", is_flag=True, help="Count only; do not name who holds each hit.")
@click.option("--record", is_flag=True, help="Add the result to the history.")
@click.option("--vmlinux", type=PATH, metavar="FILE", help="Debug information, if there is no BTF.")
@click.option(
    "--iomem", type=PATH, metavar="FILE", help="That boot's /proc/iomem, for a raw image."
)
@click.option("--machine", metavar="NAME", help="Whose memory file IMAGE is, such as q35.")
@click.option("--verify", is_flag=True, help="Check IMAGE against its sidecar's SHA-256.")
@scan_options
def command(
    run_ids: tuple[str, ...],
    decayed: bool,
    no_owners: bool,
    record: bool,
    vmlinux: Path | None,
    secret_files: tuple[Path, ...],
    rules: tuple[str, ...],
    reveal: bool,
    html: Path | None,
    as_json: bool,
    **target: Any,
) -> str:
    """Count stamps, secrets and rule matches, and name who holds them.

    IMAGE is a memory image in any supported format, or - for standard input. With no IMAGE, scans
    this machine's RAM and swap, which takes root.

    \b
    Examples:
      memaudit scan memory.lime --secrets secrets.txt
      sudo memaudit scan --rules all

    \b
    Exit codes:
      0 clean   1 found   2 error   3 inconclusive
    """
    from memaudit import runs
    from memaudit.audits.needles import Query

    check_page(html, target["image"], *secret_files)
    if vmlinux:
        vmlinux.open("rb").close()
    if target["image"] == Path("-") in secret_files:
        raise MemauditError("standard input cannot hold both the image and the secrets")
    is_this_machine = not any(target[name] for name in ("image", "pid", "qmp", "domain"))
    query = Query(
        runs=[runs.parse_run_id(each) for each in run_ids],
        expected_runs=[run.run for run in runs.all_runs()] if record or is_this_machine else [],
        secrets=read_secrets(secret_files) if secret_files else None,
        rules=rules,
        decayed=decayed,
        owners=not no_owners,
        vmlinux=vmlinux,
        reveal=reveal,
        trace=record,
    )
    with progress_bar("Scanning") as progress:
        result = _scan(query, progress, **target)
    try:
        if record:
            from memaudit.history import store

            store.record(result)
    finally:
        report(result, html, as_json)
    return result.verdict


def _scan(
    query: "Query",
    progress: "Progress",
    image: Path | None,
    pid: int | None,
    via: str | None,
    qmp: Path | None,
    domain: str | None,
    iomem: Path | None,
    machine: str | None,
    verify: bool,
) -> "Result":
    from memaudit.audits import targets

    if sum(bool(each) for each in (image, pid, via or qmp or domain)) > 1:
        raise MemauditError("scan one thing at a time: IMAGE, --pid, or a collector")
    if image:
        return targets.scan_image(
            query, image, iomem=iomem, machine=machine, verify=verify, progress=progress
        )
    if iomem or machine or verify:
        raise MemauditError("--iomem, --machine and --verify are about an image: name one")
    if pid:
        return targets.scan_process(query, pid, progress)
    return targets.scan_collected(query, via and via.lower(), qmp, domain, progress)
