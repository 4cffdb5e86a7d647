from pathlib import Path

import click

from memaudit.cli.options import PATH, json_option
from memaudit.cli.output import print_json, progress_bar


@click.command("info")
@click.argument("image", type=PATH)
@click.option("--vmlinux", type=PATH, metavar="FILE",
              help="Debug information, for a kernel without BTF.")  # fmt: skip
@json_option
def command(image: Path, vmlinux: Path | None, as_json: bool) -> None:
    """Show the format, ranges, gaps and kernel of IMAGE.

    \b
    Example:
      memaudit info memory.lime

    \b
    Exit codes:
      0 shown   2 error
    """
    from memaudit.images.opening import open_image
    from memaudit.kernel.survey import survey

    with open_image(image) as source, progress_bar("Reading") as progress:
        found = survey(source, vmlinux, progress)
    if as_json:
        print_json(found)
    else:
        from memaudit.render.survey import show_survey

        show_survey(found)
