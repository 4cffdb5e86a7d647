import os
from pathlib import Path

import click

from memaudit.cli.options import PATH, json_option
from memaudit.cli.output import print_json, progress_bar


@click.command("symbols")
@click.argument("image", type=PATH)
@click.option("-o", "--output", "folder", type=PATH, metavar="FOLDER", required=True,
              help="Where to write it.")  # fmt: skip
@json_option
def command(image: Path, folder: Path, as_json: bool) -> None:
    """Write a Volatility 3 symbol table for the kernel in IMAGE, from IMAGE alone.

    \b
    Example:
      memaudit symbols memory.lime -o symbols
      vol -s symbols -f memory.lime linux.pslist

    \b
    Exit codes:
      0 written   2 error
    """
    from memaudit.errors import UnavailableError
    from memaudit.images.opening import open_image
    from memaudit.kernel.isf import write_symbol_table
    from memaudit.kernel.program import search_for_kernel
    from memaudit.text import decode_name, printable

    with open_image(image) as source, progress_bar("Reading") as progress:
        try:
            kernel = search_for_kernel(source, progress=progress)
            path = write_symbol_table(kernel, folder)
        except UnavailableError as error:
            raise UnavailableError(f"{source.origin.name}: {error}") from None
    name = decode_name(os.fsencode(path))
    if as_json:
        print_json({"kernel": kernel.release, "path": name})
    else:
        click.echo(printable(name))
