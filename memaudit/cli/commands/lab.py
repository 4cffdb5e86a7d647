import os
import time
from pathlib import Path
from typing import Literal

import click

from memaudit.cli.options import PATH, SIZE, json_option
from memaudit.cli.output import print_json, print_result, say
from memaudit.cli.study import study
from memaudit.errors import MemauditError

Accelerator = Literal["tcg", "kvm"]

kernel_option = click.option(
    "--kernel",
    default="6.1",
    show_default=True,
    metavar="NAME|FILE",
    help="Debian's 5.10, 6.1, 6.12 or 7.2, or your own vmlinuz.",
)
accel_option = click.option(
    "--accel",
    type=click.Choice(["tcg", "kvm"], case_sensitive=False),
    default="tcg",
    show_default=True,
    callback=lambda context, parameter, accel: _usable(accel),
    help="Software emulation, or KVM.",
)


def _usable(accel: Accelerator) -> Accelerator:
    if accel == "kvm" and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        raise MemauditError("/dev/kvm is not available: join the group kvm, or use --accel tcg")
    return accel


@click.group("lab")
def command() -> None:
    """Run audits in a throwaway QEMU guest, with no root and no risk to this machine.

    \b
    Example:
      memaudit lab run lifetime --append init_on_free=1

    \b
    Exit codes:
      0 clean or done   1 found   2 error   3 inconclusive
    """
    import logging

    class Narrator(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    log = logging.getLogger("memaudit.lab")
    log.addHandler(Narrator())
    log.setLevel(logging.INFO)


@command.command()
@click.argument("plan")
@kernel_option
@click.option("--append", default="", metavar="OPTIONS", help="More boot options.")
@click.option("--memory", type=SIZE, default="512MiB", show_default=True, help="The guest's RAM.")
@accel_option
@click.option(
    "--via",
    type=click.Choice(["lime", "kcore", "qemu"], case_sensitive=False),
    default="lime",
    show_default=True,
    help="The collector.",
)
@click.option("--reboot", is_flag=True, help="Reboot warm between seeding and capturing.")
@click.option("-o", "--output", type=PATH, metavar="FOLDER", help="By default lab-DATE-TIME.")
@json_option
def run(
    plan: str,
    kernel: str,
    append: str,
    memory: int,
    accel: Accelerator,
    via: str,
    reboot: bool,
    output: Path | None,
    as_json: bool,
) -> str:
    """Seed PLAN in a guest, capture its memory, and bring back the image and the result.

    PLAN is a TOML file or the name of a shipped plan.

    \b
    Example:
      memaudit lab run lifetime --kernel 6.12 -o results

    \b
    Exit codes:
      0 clean   1 found   2 error   3 inconclusive
    """
    from memaudit.lab.audit import run_plan
    from memaudit.lab.spec import GuestSpec

    spec = GuestSpec(kernel=kernel, append=append, memory=memory, accel=accel, lime=via == "lime")
    folder = output or Path(time.strftime("lab-%Y%m%d-%H%M%S"))
    result = run_plan(plan, spec, via, folder, reboot=reboot)
    say(f"The image, the result and its page are in {folder}")
    print_result(result, as_json)
    return result.verdict


@command.command()
@kernel_option
@accel_option
@click.option("-o", "--output", type=PATH, metavar="FOLDER", help="Keep the images (2 GiB) here.")
@click.option("--html", type=PATH, metavar="FILE", help="Write a page about the default kernel.")
@json_option
def demo(
    kernel: str, accel: Accelerator, output: Path | None, html: Path | None, as_json: bool
) -> None:
    """Show what survives an exit and a warm reboot, with and without init_on_free=1.

    \b
    Example:
      memaudit lab demo

    \b
    Exit codes:
      0 the audit ran, whatever it found   2 error
    """
    import tempfile

    from memaudit.cli.scanning import check_page
    from memaudit.lab.demo import describe, run_demo
    from memaudit.lab.spec import GuestSpec
    from memaudit.render.html import write_page
    from memaudit.render.terminal import show

    check_page(html)
    with tempfile.TemporaryDirectory(prefix="memaudit-demo-") as scratch:
        observations = run_demo(GuestSpec(kernel=kernel, accel=accel), output or Path(scratch))
    if as_json:
        print_json({"schema": 1, "observations": observations})
    else:
        show(*describe(observations))
    if html:
        write_page([each.result for each in observations if each.setting == "default"], html)
        say(f"Open the report in a browser: {html.absolute()}")


command.add_command(kernel_option(accel_option(study)))
