import gc
from pathlib import Path
from typing import TYPE_CHECKING

import click

from memaudit.cli.options import DURATION, PATH, json_option
from memaudit.errors import MemauditError

if TYPE_CHECKING:
    from memaudit.render.report import Report

_FORMAT_BY_SUFFIX = {
    ".html": "html", ".htm": "html", ".json": "json", ".csv": "csv", ".xml": "junit",
    ".prom": "prometheus",
}  # fmt: skip
_FORMATS = click.Choice(list(dict.fromkeys(_FORMAT_BY_SUFFIX.values())), case_sensitive=False)


@click.command("report")
@click.argument("saved", metavar="[RESULT.json]...", nargs=-1, type=PATH)
@click.option("--format", "form", type=_FORMATS, help="[default: by the suffix of -o, or a table]")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Write to this file.")
@click.option(
    "--stale-after",
    type=DURATION,
    default="2d",
    show_default=True,
    help="Mark a host whose last scan is older than this.",
)
@json_option
def command(
    saved: tuple[Path, ...],
    form: str | None,
    output: Path | None,
    stale_after: float,
    as_json: bool,
) -> None:
    """Show the history of scans and retention trials, or saved results from one host or many.

    \b
    Examples:
      memaudit report -o report.html
      memaudit report -o fleet.html results/*.json

    \b
    Exit codes:
      0 written, whatever the verdict   2 error
    """
    from memaudit.render.formats import RENDERERS
    from memaudit.render.saving import save

    if as_json and form not in (None, "json"):
        raise click.UsageError("give either --json or --format")
    form = "json" if as_json else form
    if output and output.exists() and any(output.samefile(each) for each in saved):
        raise MemauditError(f"{output} is one of the results: write the report to another file")
    if output and not (form := form or _FORMAT_BY_SUFFIX.get(output.suffix.lower())):
        raise MemauditError(f"the name {output} implies no format: add --format")
    # Millions of small objects and no cycles: collecting would take a third of the time.
    gc.disable()
    report = _gather(saved, stale_after, form)
    if form is None:
        from memaudit.render.trends import show_report

        show_report(report)
    elif output and output != Path("-"):
        save(output, RENDERERS[form](report), public=form == "prometheus")
    else:
        click.echo(RENDERERS[form](report).encode(), nl=False)


def _gather(saved: tuple[Path, ...], stale_after: float, form: str | None) -> "Report":
    from memaudit.history.store import load_results
    from memaudit.history.timeline import host_of, in_order
    from memaudit.history.trials import Trial, load_trials
    from memaudit.render.report import build_report, load_saved

    loaded = [each for path in saved for each in load_saved(path)]
    loaded = loaded if saved else [*load_results(), *load_trials()]
    results = [each for each in loaded if not isinstance(each, Trial)]
    trials = [each for each in loaded if isinstance(each, Trial)]
    shows_trials = form in (None, "html", "json")
    if saved and trials and not shows_trials:
        raise MemauditError(f"{form} has no place for a retention trial: use html or json")
    if not results and not (trials and shows_trials):
        raise MemauditError("no scan is recorded yet: run `memaudit daily`, or `scan --record`")
    if form == "junit" and not saved:
        # A build fails on what is there now, not on what was there last month.
        results = list({host_of(result): result for result in in_order(results)}.values())
    return build_report(results, stale_after, trials=trials)
