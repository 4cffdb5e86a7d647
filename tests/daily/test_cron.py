"""The long-term experiment in a few minutes: real cron, a workload, and a reboot."""

import json
import sys
from itertools import pairwise

import pytest

from memaudit.units import MIB
from tests.daily.guests import make_code_roots, wait_for_a_job, wait_until
from tests.reports.promtool import promtool

INSTALL = "memaudit schedule install --every 1m --seed /scratch/plan.toml --settings '/etc/my 100%'"
SET_UP = """
printf '[[seed]]\\nchannel = "ram"\\nsize = "384MiB"\\n' >/scratch/plan.toml
printf 'metrics_file = "/scratch/memaudit.prom"\\n' >'/etc/my 100%'
printf '#!/bin/sh\\ncat >>/scratch/mail\\n' >/scratch/sendmail
rm -f /usr/sbin/sendmail /etc/crontab /etc/cron.d/*
install /scratch/sendmail /usr/sbin/sendmail
mkdir -p /var/spool/cron/crontabs
touch /scratch/mail
"""
WORKLOAD = "head -c 120M /dev/zero >>/scratch/work"


@pytest.fixture(scope="module")
def guest(boot_for_module):
    guest = boot_for_module(packages=["cron"], memory=768 * MIB)
    guest.output(SET_UP)
    make_code_roots(guest)
    return guest


@pytest.fixture(scope="module")
def experiment(guest):
    seen = {"install": guest.output(INSTALL)}
    # With this file there, cron does not take its start for a boot.
    guest.output("touch /run/crond.reboot; /usr/sbin/cron")
    wait_for_a_job(guest)
    guest.output(WORKLOAD)
    seen["again"] = guest.output(INSTALL)
    wait_for_a_job(guest)
    guest.output(WORKLOAD)
    wait_for_a_job(guest)
    seen["quiet mail"] = guest.output("cat /scratch/mail")
    # Only the entry for boots is left, so the next scan can have no other cause.
    guest.output("sed -i '/^\\*/d' /etc/cron.d/memaudit")
    guest.output("echo 'max_age = \"1s\"' >>'/etc/my 100%'")
    guest.reset()
    guest.output("/usr/sbin/cron")
    seen["metrics"] = wait_for_a_job(guest)
    seen["host"] = json.loads(guest.output("memaudit report --json"))["hosts"][0]
    return seen


def test_installing_twice_changes_and_seeds_nothing(experiment):
    assert "Writing /etc/cron.d/memaudit" in experiment["install"]
    assert "Seeded run" in experiment["install"]
    assert experiment["again"] == "Unchanged: /etc/cron.d/memaudit\n"


def test_the_curve_falls_and_the_reboot_is_marked(experiment):
    host = experiment["host"]
    (curve,) = host["curves"]
    counts = [each["distinct"] for each in curve["points"]]
    assert counts[0] > curve["seeded"] / 2
    assert all(later < earlier for earlier, later in pairwise(counts[:3])), counts
    assert [each["doubts"] for each in host["results"]] == [[]] * 4
    assert host["reboots"] == [curve["points"][3]["at"]]
    assert host["movements"][0]["stayed"] > 0


def test_cron_mails_only_news(guest, experiment):
    assert experiment["quiet mail"] == ""
    wait_until(guest, "grep -q stamps /scratch/mail")
    body = guest.output("cat /scratch/mail").partition("\n\n")[2]
    assert body.startswith("Old stamps: ")
    assert body.count("\n") == 1


def test_metrics_are_written(experiment):
    metrics = experiment["metrics"]
    promtool("check", "metrics", input=metrics)
    assert 'memaudit_daily_exit_status{host="lab"} 1.0' in metrics
    assert 'memaudit_last_good_scan_timestamp_seconds{host="lab"} 1.' in metrics


def test_remove_undoes_it_and_keeps_the_history(guest, experiment):
    guest.output("memaudit schedule remove")
    guest.output("test ! -e /etc/cron.d/memaudit -a ! -e /etc/memaudit")
    guest.output("test -s /var/lib/memaudit/history.db")


def test_root_is_not_made_to_run_another_users_code(guest, experiment):
    configuration = f"{sys.prefix}/pyvenv.cfg"
    guest.output(["chown", "1234", configuration])
    done = guest.run("memaudit schedule install")
    assert done.status == 2
    assert f"{configuration} belongs to user 1234" in done.stderr
    guest.output("test ! -e /etc/cron.d/memaudit")
