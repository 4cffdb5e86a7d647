"""What the commands that scan have in common: what to look for, and how to report it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from memaudit.cli.options import PATH, json_option, page_option, together
from memaudit.cli.output import print_result
from memaudit.errors import MemauditError

if TYPE_CHECKING:
    from memaudit.result import Result
    from memaudit.scanner.secrets.reading import Secrets

_DOCTYPE = b"<!doctype"

scan_options = together(
    click.option(
        "--secrets",
        "secret_files",
        type=PATH,
        metavar="FILE",
        multiple=True,
        help="Look for these, one a line; a key as hex:0a1b... Give - for a hidden prompt.",
    ),
    click.option(
        "--rules",
        metavar="FILE|FOLDER|PACK",
        multiple=True,
        help="Run these YARA rules. `all` is every shipped pack.",
    ),
    click.option("--reveal", is_flag=True, help="Show the bytes around each secret found."),
    page_option,
    json_option,
)


def read_secrets(files: Sequence[Path]) -> "Secrets":
    """They are wiped when the command ends."""
    from memaudit.scanner.secrets.reading import Secrets

    secrets = click.get_current_context().with_resource(Secrets())
    for file in files:
        secrets.read_file(file)
    return secrets


def check_page(html: Path | None, *inputs: Path | None) -> None:
    """Before the scan, which may be impossible to repeat."""
    if not html:
        return
    from memaudit.render.saving import first_bytes, require_replaceable

    if html.is_dir() or not html.parent.is_dir():
        raise MemauditError(f"cannot write {html}: name a file in a folder that exists")
    if head := first_bytes(html):
        is_page = html.suffix.lower() in (".html", ".htm") or head.lower().startswith(_DOCTYPE)
        if not is_page or any(each and each.exists() and html.samefile(each) for each in inputs):
            raise MemauditError(f"--html would replace {html}, which is no page: name another file")
    require_replaceable(html)


def report(result: "Result", html: Path | None, as_json: bool) -> None:
    """A full disk does not cost the printed result, nor a closed pipe the page."""
    try:
        print_result(result, as_json)
    finally:
        if html:
            from memaudit.render.html import write_page

            write_page([result], html)
