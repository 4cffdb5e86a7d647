"""The shell of every HTML page: a template in reports/ that extends base.html, as one file."""

import base64
import hashlib

import jinja2
from markupsafe import Markup

from memaudit import __version__
from memaudit.render.charts import compact
from memaudit.render.terminal import percent
from memaudit.render.words import KIND_NAMES, format_time
from memaudit.state import data_folder
from memaudit.text import counted, printable
from memaudit.units import format_duration, format_size


def render_template(name: str, **context: object) -> str:
    folder = data_folder("reports")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        code=_with_code,
        compact=compact,
        counted=counted,
        duration=format_duration,
        number=lambda count: None if count is None else f"{count:,}",
        percent=percent,
        size=format_size,
        time=format_time,
    )
    script = (folder / "page.js").read_text(encoding="utf-8")
    environment.globals.update(
        kind_names=KIND_NAMES,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=Markup((folder / "page.css").read_text(encoding="utf-8")),
        version=__version__,
    )
    return environment.get_template(name).render(context)


def _as_text(value: object) -> object:
    if value is None:
        return "\N{EN DASH}"
    return printable(value) if type(value) is str else value


def _with_code(text: str) -> Markup:
    """Set `this` as code."""
    parts = printable(text).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )
