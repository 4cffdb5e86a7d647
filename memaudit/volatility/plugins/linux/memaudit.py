"""`vol -p FOLDER linux.memaudit.Stamps`, `.Owners` and `.Findings`. None needs a symbol table."""

from typing import Any

from volatility3.framework import interfaces
from volatility3.framework.configuration import requirements
from volatility3.framework.renderers.format_hints import Hex

from memaudit.audits.needles import Query
from memaudit.result import Finding, Result
from memaudit.volatility.adapter import grid, local_path, scan

# Volatility has no type information for mypy.
_Plugin: Any = interfaces.plugins.PluginInterface


def _requirements(*, rules: bool) -> list[Any]:
    layer = requirements.TranslationLayerRequirement("primary", "Memory layer to scan")
    file = requirements.URIRequirement("yara_file", "YARA rules to match as well", optional=True)
    return [layer, file] if rules else [layer]


def _scan(plugin: Any, *, owners: bool) -> Result:
    location = plugin.config.get("yara_file", None)
    query = Query(owners=owners, rules=[str(local_path(location))] if location else [])
    return scan(plugin.context.layers, plugin.config["primary"], query, plugin._progress_callback)


class Stamps(_Plugin):  # type: ignore[misc]
    """Counts the memaudit stamps of each run and channel."""

    _required_framework_version = (2, 0, 0)
    _version = (1, 0, 0)

    @classmethod
    def get_requirements(cls) -> list[Any]:
        return _requirements(rules=False)

    def run(self) -> Any:
        needles = _scan(self, owners=False).needles
        return grid(
            [("Run", str), ("Channel", str), ("Seeded", int), ("Copies", int), ("Distinct", int)],
            ((each.run, each.channel, each.seeded, each.copies, each.distinct) for each in needles),
        )


class Owners(_Plugin):  # type: ignore[misc]
    """Totals stamps and YARA hits by who holds them, largest first."""

    _required_framework_version = (2, 0, 0)
    _version = (1, 0, 0)

    @classmethod
    def get_requirements(cls) -> list[Any]:
        return _requirements(rules=True)

    def run(self) -> Any:
        totals = _scan(self, owners=True).owners
        return grid(
            [("Needle", str), ("Kind", str), ("Owner", str), ("Count", int)],
            ((each.needle, each.kind, each.label, each.count) for each in totals),
        )


class Findings(_Plugin):  # type: ignore[misc]
    """Lists stamps and YARA hits by physical address, each with its owner."""

    _required_framework_version = (2, 0, 0)
    _version = (1, 0, 0)

    @classmethod
    def get_requirements(cls) -> list[Any]:
        return _requirements(rules=True)

    def run(self) -> Any:
        columns = [
            ("Offset", Hex), ("Needle", str), ("Count", int), ("Kind", str), ("Owner", str),
            ("PIDs", str), ("Virtual", Hex), ("Path", str), ("Cache", str), ("Allocated", bool),
            ("Detail", str),
        ]  # fmt: skip
        return grid(columns, map(_finding_row, _scan(self, owners=True).findings))


def _finding_row(finding: Finding) -> tuple[object, ...]:
    owner = finding.owner
    return (
        finding.address, finding.needle, finding.count, owner.kind, owner.label,
        ",".join(map(str, owner.pids)) or None, owner.virtual_address, owner.path, owner.cache,
        owner.allocated, owner.detail,
    )  # fmt: skip
