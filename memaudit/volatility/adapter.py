"""From a plugin's layer to a memaudit result, and from its values to Volatility's."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from volatility3.framework import exceptions, renderers

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.errors import MemauditError
from memaudit.result import Result
from memaudit.text import printable

log = logging.getLogger("volatility3.plugins.memaudit")


def scan(layers: Any, name: str, query: Query, report: Callable[[float, str], None]) -> Result:
    """Scan the file under a layer. Layers pad what they cannot read, and that would look clean."""
    layer = layers[name]
    while layer.dependencies:
        layer = layers[layer.dependencies[0]]

    def progress(done: int, total: int | None) -> None:
        report(100 * done / (total or done or 1), "Scanning with memaudit")

    try:
        result = scan_image(query, local_path(layer.location), progress=progress)
    except (MemauditError, OSError) as error:
        raise _failure(str(error)) from None
    for line in (*result.doubts, *result.notes):
        log.warning(printable(line))
    if result.truncated:
        log.warning("The list of findings is cut short. Totals are exact.")
    return result


def local_path(location: str) -> Path:
    url = urlparse(location)
    if url.scheme != "file":
        raise _failure(f"{location} is not a local file: download it first")
    return Path(url2pathname(url.path))


def grid(columns: Sequence[tuple[str, type]], rows: Iterable[Iterable[Any]]) -> Any:
    def cell(kind: type, value: Any) -> Any:
        if value is None:
            return renderers.NotApplicableValue()
        return printable(value) if kind is str else kind(value)

    kinds = [kind for _, kind in columns]
    return renderers.TreeGrid(list(columns), ((0, tuple(map(cell, kinds, row))) for row in rows))


def _failure(message: str) -> Any:
    # Volatility shows the text of its own exceptions only at high verbosity.
    log.error(printable(message))
    return exceptions.VolatilityException(message)
