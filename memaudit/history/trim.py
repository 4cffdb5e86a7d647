"""Cut a result down to what is worth keeping every day. Totals stay exact."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from memaudit.result import Finding, Needle, OwnerKind, OwnerTotal, Result, Tracer
from memaudit.sorting import sort_order

_TRACERS_KEPT = 1024
_OWNERS_KEPT = 150
_FINDINGS_KEPT = 100
_RANGES_KEPT = 1000
_LABEL_LENGTH = 200
# Long names can still add up. This much JSON takes under 100 KB in the history.
_JSON_BUDGET = 120_000


def trim(result: Result) -> Result:
    for divisor in (1, 2, 4, 8, 16):
        trimmed = _cut(result, divisor)
        if len(msgspec.json.encode(trimmed)) <= _JSON_BUDGET:
            break
    return trimmed


def _cut(result: Result, divisor: int) -> Result:
    needles = [each for each in result.needles if each.found or each.kind != "rule"]
    traced = sum(bool(each.tracers) for each in needles)
    share = max(1, _TRACERS_KEPT // divisor // max(1, traced))
    stamps = stamp_names(result)
    findings = telling_findings(result, _FINDINGS_KEPT // divisor)
    coverage, notes = result.coverage, result.notes
    if max(len(coverage.ranges), len(coverage.gaps)) > _RANGES_KEPT:
        ranges, gaps = coverage.ranges[:_RANGES_KEPT], coverage.gaps[:_RANGES_KEPT]
        coverage = replace(coverage, ranges=ranges, gaps=gaps)
        notes = [*notes, f"only the first {_RANGES_KEPT:,} ranges and gaps were kept"]
    return replace(
        result,
        notes=notes,
        coverage=coverage,
        needles=[replace(each, tracers=_thinned(each, share)) for each in needles],
        owners=_folded(result.owners, stamps, _OWNERS_KEPT // divisor),
        findings=[replace(each, revealed=None) for each in findings],
        truncated=result.truncated or len(findings) < len(result.findings),
    )


def stamp_names(result: Result) -> set[str]:
    return {each.name for each in result.needles if each.kind == "stamp"}


def telling_findings(result: Result, limit: int) -> list[Finding]:
    """Secrets and rules before stamps, and the largest of each owner before any second one."""
    stamps = stamp_names(result)
    seen: Counter[tuple[str, str]] = Counter()
    ranked = []
    for finding in sorted(result.findings, key=lambda each: -each.count):
        row = finding.needle, finding.owner.label
        ranked.append(((seen[row] > 0, finding.needle in stamps), finding))
        seen[row] += 1
    ranked.sort(key=lambda pair: pair[0])
    kept = [finding for _, finding in ranked[:limit]]
    return sorted(kept, key=lambda each: (each.needle in stamps, -each.count))


def _thinned(needle: Needle, limit: int) -> list[Tracer]:
    """Those with the lowest checksums, as the scanner chose them: the same ones every day."""
    tracers = needle.tracers
    if len(tracers) > limit and needle.run and needle.channel:
        import numpy as np

        from memaudit import stamp

        serials = np.array([each.serial for each in tracers], np.uint64)
        ranks = stamp.words(stamp.Series(needle.run, needle.channel), serials)[3]
        tracers = [tracers[index] for index in sort_order(ranks)[:limit]]
    return [replace(each, owner=_shortened(each.owner)) for each in tracers]


def _folded(owners: Sequence[OwnerTotal], stamps: set[str], limit: int) -> list[OwnerTotal]:
    """Small owners become one row a kind. Rules and secrets keep the program that names them."""
    ranked = sorted(owners, key=lambda each: (each.needle in stamps, -each.count))
    rest: Counter[tuple[str, OwnerKind, str | None]] = Counter()
    for each in ranked[limit:]:
        rest[each.needle, each.kind, None if each.needle in stamps else each.process] += each.count
    kept = [replace(each, label=_shortened(each.label)) for each in ranked[:limit]]
    kept += [
        OwnerTotal(needle=needle, kind=kind, label=f"other ({kind})", count=count, process=process)
        for (needle, kind, process), count in rest.items()
    ]
    return sorted(kept, key=lambda each: -each.count)


def _shortened(label: str) -> str:
    half = _LABEL_LENGTH // 2
    return label if len(label) <= _LABEL_LENGTH else f"{label[: half - 1]}…{label[-half:]}"
