"""What `memaudit info` shows."""

from collections.abc import Iterator

from rich.console import RenderableType

from memaudit.kernel.survey import Survey
from memaudit.ranges import Range
from memaudit.render.terminal import plain, show, table
from memaudit.text import counted
from memaudit.units import format_size

_ROWS_SHOWN = 40


def show_survey(survey: Survey) -> None:
    show(*_parts(survey))


def _parts(survey: Survey) -> Iterator[RenderableType]:
    ranges = counted(len(survey.ranges), f"{survey.address_space} range")
    yield plain(f"{survey.name}: {survey.format}, {format_size(survey.size)} in {ranges}")
    if survey.captured_at:
        yield plain(f"Captured {survey.captured_at:%Y-%m-%d %H:%M:%S %Z}")
    if kernel := survey.kernel:
        yield plain(
            f"Linux {kernel.release} on {kernel.architecture}, "
            f"{kernel.paging_levels}-level paging, KASLR offset {kernel.kaslr_offset:#x}"
        )
    yield table((">Start", ">End", ">Size"), map(_row, survey.ranges[:_ROWS_SHOWN]))
    if survey.gaps:
        rows = ((*_row(gap), gap.reason) for gap in survey.gaps[:_ROWS_SHOWN])
        yield table((">Start", ">End", ">Size", "Missing because"), rows)
    if max(len(survey.ranges), len(survey.gaps)) > _ROWS_SHOWN:
        yield plain(f"These are the first {_ROWS_SHOWN}; --json lists all.", "dim")
    for doubt in survey.doubts:
        yield plain(f"Incomplete: {doubt}", "yellow")
    for note in survey.notes:
        yield plain(f"Note: {note}", "dim")


def _row(where: Range) -> tuple[str, str, str]:
    return f"{where.start:#x}", f"{where.end:#x}", format_size(where.size)
