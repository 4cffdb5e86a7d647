from pathlib import Path

import click

from memaudit.cli.options import PATH, json_option
from memaudit.cli.output import print_json, progress_bar, say
from memaudit.errors import MemauditError
from memaudit.text import printable
from memaudit.units import format_size


@click.command("capture")
@click.argument("out", type=PATH)
@click.option(
    "--via",
    type=click.Choice(["kcore", "lime", "devmem", "qemu", "libvirt"], case_sensitive=False),
    help="The collector. By default the least disturbing one that works, and never LiME.",
)
@click.option("--qmp", type=PATH, metavar="SOCKET", help="Capture this QEMU guest from outside.")
@click.option("--domain", metavar="NAME", help="Capture this libvirt domain from outside.")
@click.option(
    "--compress", is_flag=True, help="Compress with zstd. A name ending in .zst does too."
)
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@json_option
def command(
    out: Path,
    via: str | None,
    qmp: Path | None,
    domain: str | None,
    compress: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Write memory to an image, disturbing as little as possible.

    The image is in LiME's format and private to its owner. OUT.sidecar.json holds its SHA-256 and
    says what could not be read.

    \b
    Example:
      sudo memaudit capture /mnt/usb/laptop.lime

    \b
    Exit codes:
      0 written   2 error. OUT exists only if it is whole
    """
    import msgspec

    from memaudit.capture.collectors import open_collector
    from memaudit.capture.destination import check_destination
    from memaudit.capture.writer import write_image
    from memaudit.ranges import total_size

    if str(out) == "-":
        raise MemauditError("an image cannot go to standard output: name a file on a disk")
    check_destination(out, replace=force)
    compress = compress or out.suffix.lower() == ".zst"
    with open_collector(via, qmp=qmp, domain=domain) as source, progress_bar("Capturing") as bar:
        sidecar = write_image(source, out, compress=compress, replace=force, progress=bar)
    if sidecar.gaps:
        reasons = "; ".join(sorted({gap.reason for gap in sidecar.gaps}))
        say(f"{format_size(total_size(sidecar.gaps))} could not be read: {reasons}")
    if as_json:
        print_json({"image": click.format_filename(out), **msgspec.structs.asdict(sidecar)})
    else:
        name = printable(click.format_filename(out))
        click.echo(f"Wrote {name} ({format_size(sidecar.size)}) via {sidecar.collector}")
        click.echo(f"SHA-256 {sidecar.sha256}")
