import os
import sys
import syslog
import time
from pathlib import Path

import click

from memaudit.cli.job_options import job_options
from memaudit.cli.options import DURATION, json_option
from memaudit.cli.output import print_json, say
from memaudit.text import printable


@click.command("daily")
@job_options
@click.option("--now", is_flag=True, help="Skip the random start delay, as on a terminal.")
@click.option("--every", type=DURATION, help="How often this job runs; it bounds the delay.")
@json_option
def command(
    settings_path: Path | None, now: bool, every: float | None, as_json: bool, **overrides: object
) -> int:
    """Scan this machine gently, record the result, and print only what is news.

    News is stamps older than max_age, a rule or secret finding that is not acknowledged, and a
    scan that failed or was incomplete. Options override the settings file.

    \b
    Example:
      sudo memaudit daily --now

    \b
    Exit codes:
      0 no news   1 old stamps or a new finding   2 error   3 inconclusive
    """
    from memaudit.audits.daily import gentle
    from memaudit.audits.daily.settings import load_settings

    settings = load_settings(settings_path, **overrides)
    attended = now or sys.stderr.isatty()
    gentle.become_idle()
    with gentle.only_one() as alone:
        if not alone:
            if attended or as_json:
                say("An earlier daily job is still running, so this one does nothing.")
            return 0
        from memaudit.audits.daily.job import run_daily

        if not attended:
            time.sleep(gentle.start_delay(settings.seconds("start_delay"), every))
        outcome = run_daily(settings)
    if as_json and outcome.result:
        print_json(outcome.result)
    for line in outcome.lines:
        click.echo(printable(line), err=as_json or line in outcome.failures)
    # Cron discards the output where there is no mail. systemd logs it by itself.
    if not attended and "INVOCATION_ID" not in os.environ:
        syslog.openlog("memaudit")
        for line in outcome.lines:
            syslog.syslog(syslog.LOG_WARNING, printable(line))
    return outcome.status
