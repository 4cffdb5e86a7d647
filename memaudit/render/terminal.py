"""A result as tables for a terminal. Every cell is Text, so no name is ever read as markup."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from memaudit.render.advice import advice
from memaudit.result import Finding, Needle, OwnerTotal, Result
from memaudit.text import counted, printable
from memaudit.units import format_size

VERDICT_STYLES = {"clean": "bold green", "found": "bold red", "inconclusive": "bold yellow"}
_OWNERS_SHOWN = 15
_FINDINGS_SHOWN = 20
_WIDTH_IN_A_PIPE = 120


def show(*parts: RenderableType, stderr: bool = False) -> None:
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _WIDTH_IN_A_PIPE)
    # Rich would exit 1, our "found", on a closed pipe.
    with console.capture() as capture:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text))
    console.file.write(capture.get())


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A heading that starts with `>` is aligned right. Integers get separators; None is a dash."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        numeric = heading.startswith(">")
        made.add_column(
            plain(heading.lstrip(">")),
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=numeric,
        )
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return plain("-" if value is None else f"{value:,}" if isinstance(value, int) else value)


def percent(share: float | None) -> str | None:
    """Never rounds some to none, or most to all."""
    if share is None:
        return None
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{min(share, 0.999) if share < 1 else share:.1%}"


def show_result(result: Result, *, stderr: bool = False) -> None:
    show(*_parts(result), stderr=stderr)


def _parts(result: Result) -> Iterator[RenderableType]:
    origin, coverage = result.origin, result.coverage
    kernel = f", Linux {origin.kernel}" if origin.kernel else ""
    yield plain(f"Scanned {format_size(coverage.scanned_bytes)} ({origin.format}{kernel})")
    if stamps := [each for each in result.needles if each.kind == "stamp"]:
        yield _stamps_table(stamps)
    if others := [each for each in result.needles if each.kind != "stamp" and each.found]:
        rows = ((each.name, each.copies, each.fragments) for each in others)
        yield table(("Secret or rule", ">Copies", ">Fragments"), rows)
    if any(owner.kind != "unknown" for owner in result.owners):
        yield _owners_table(result.owners)
    yield from _findings(result, {each.name for each in others})
    for note in result.notes:
        yield plain(f"Note: {note}", "dim")
    yield from _verdict(result)


def _stamps_table(needles: list[Needle]) -> Table:
    headings = ["Run", "Channel", ">Seeded", ">Copies", ">Distinct", ">Survived"]
    if any(each.recovered is not None for each in needles):
        headings += [">Recovered", ">Bits flipped"]
    return table(headings, (_stamp_row(each)[: len(headings)] for each in needles))


def _stamp_row(needle: Needle) -> tuple[object, ...]:
    counts = (needle.seeded, needle.copies, needle.distinct, percent(needle.survived))
    return needle.run, needle.channel, *counts, needle.recovered, percent(needle.bit_error_rate)


def _owners_table(owners: list[OwnerTotal]) -> Table:
    counts: Counter[tuple[str, str | None]] = Counter()
    for owner in owners:
        counts[owner.label, advice(owner)] += owner.count
    ranked = counts.most_common()
    rows = [(label, count, remedy) for (label, remedy), count in ranked[:_OWNERS_SHOWN]]
    if rest := ranked[_OWNERS_SHOWN:]:
        label = f"{counted(len(rest), 'more owner')} (see --json)"
        rows.append((label, sum(count for _, count in rest), None))
    return table(("Held by", ">Copies", "To clear it"), rows)


def _findings(result: Result, needles: set[str]) -> Iterator[RenderableType]:
    findings = [each for each in result.findings if each.needle in needles]
    if not findings:
        return
    shown = findings[:_FINDINGS_SHOWN]
    yield table(("Found", ">Address", "Form", "Held by"), map(_finding_row, shown))
    if len(findings) > len(shown):
        yield plain(f"These are the first {len(shown)} findings; --json lists more.", "dim")
    for finding in shown:
        if finding.revealed:
            yield plain(f"{finding.needle} at {finding.address:#x}:", "bold")
            yield from map(plain, finding.revealed.splitlines())


def _finding_row(finding: Finding) -> tuple[str, ...]:
    form = finding.form if finding.whole else f"{finding.form} fragment"
    label = finding.owner.label + (" (there before)" if finding.preexisting else "")
    return finding.needle, f"{finding.address:#x}", form, label


def _verdict(result: Result) -> Iterator[RenderableType]:
    coverage = result.coverage
    if result.command and result.command.exit_status is not None:
        yield plain(f"{result.command.program} exited with status {result.command.exit_status}.")
    yield Text.assemble(
        plain(result.verdict.upper(), VERDICT_STYLES[result.verdict]), " ", plain(summary(result))
    )
    for doubt in result.doubts:
        yield plain(f"  - {doubt}", "yellow")
    if coverage.outside:
        yield plain(f"Outside this scope: {', '.join(coverage.outside)}.", "dim")


def summary(result: Result) -> str:
    scope = result.coverage.scope
    if result.verdict == "clean":
        return f"Nothing was found in {scope}."
    if result.verdict == "inconclusive":
        return f"Nothing was found in {scope}, but that proves nothing:"
    total = sum(each.traces for each in result.needles)
    caveat = ", and there may be more:" if result.doubts else "."
    return f"{counted(total, 'trace')} in {scope}{caveat}"
