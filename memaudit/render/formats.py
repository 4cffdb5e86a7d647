"""The formats that a report can be saved in."""

from collections.abc import Callable

import msgspec

from memaudit.render.html import render_html
from memaudit.render.junit import render_junit
from memaudit.render.metrics import render_metrics
from memaudit.render.report import Report
from memaudit.render.spreadsheet import render_csv

RENDERERS: dict[str, Callable[[Report], str]] = {
    "html": render_html,
    "json": lambda report: msgspec.json.encode(report).decode() + "\n",
    "csv": render_csv,
    "junit": render_junit,
    "prometheus": render_metrics,
}
