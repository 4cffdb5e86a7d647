"""`daily` under systemd, and on a machine where things go wrong."""

import json
import re

import pytest

from memaudit.units import MIB
from tests.daily.guests import make_code_roots, wait_for_a_job, wait_until
from tests.reports.samples import __file__ as samples_file

pytestmark = pytest.mark.extended

RECORD_FOR_EVER = f"""
import itertools, runpy
from memaudit.history.store import record
busy_scan = runpy.run_path({samples_file!r})["busy_scan"]
for day in itertools.count():
    record(busy_scan(day, runs=1, findings=20))
    print(day, flush=True)
"""
ONE_LOG_LINE = """
import socket
log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
log.bind("/dev/log")
print("listening", flush=True)
print(log.recv(4096))
"""


@pytest.fixture(scope="module")
def guest(boot_for_module):
    return boot_for_module(memory=256 * MIB)


def scans_in(guest, home):
    report = json.loads(guest.output(f"MEMAUDIT_HOME={home} memaudit report --json"))
    return report["hosts"][0]["results"]


def test_a_systemd_timer_scans_again_and_after_a_boot(boot):
    guest = boot(init="systemd", memory=256 * MIB)
    make_code_roots(guest)
    settings = '/etc/my "100%" $HOME'
    guest.run(["tee", settings], stdin=b'metrics_file = "/scratch/memaudit.prom"').check()
    install = ["memaudit", "schedule", "install", "--via=systemd", "--every=61s"]
    guest.output([*install, "--settings", settings])
    wait_for_a_job(guest)
    wait_for_a_job(guest)
    guest.reset()
    wait_for_a_job(guest)
    results = scans_in(guest, "/var/lib/memaudit")
    assert [each["verdict"] for each in results] == ["clean"] * 3
    assert len({each["origin"]["boot_id"] for each in results}) == 2
    guest.output("memaudit schedule remove")
    assert guest.output("find /etc/systemd -name 'memaudit*'") == ""
    assert guest.run("systemctl is-active memaudit.timer").status != 0


def test_a_held_secret_and_a_rule_match_are_news_until_they_are_acknowledged(guest):
    guest.output("od -An -N16 -tx1 /dev/urandom | tr -d ' ' >secrets")
    guest.output("""printf 'secrets = "secrets"\\nrules = ["credentials"]' >secret.toml""")
    guest.spawn("read -r key <secrets; KEY=$key TOKEN=ghp_${key}abcd exec sleep 900")
    daily = "memaudit daily --now --settings secret.toml"
    first = guest.run(daily).check(1).stdout
    findings = {
        needle: finding
        for finding, needle in re.findall(r"New finding (\w+): (\S+) in sleep \(process\)", first)
    }
    secret, (rule,) = findings.pop("secret-1"), findings.values()
    guest.output(["memaudit", "acknowledge", secret])
    second = guest.run(daily).check(1).stdout
    assert secret not in second and rule in second
    guest.output(["memaudit", "acknowledge", rule])
    assert "in sleep" not in guest.run(daily).check(0, 1).stdout
    assert guest.run("grep -rqFf secrets /var/lib/memaudit").status == 1


def test_a_job_is_idle_keeps_its_last_images_and_seeds_again(guest):
    daily = "MEMAUDIT_HOME=/scratch/kept exec memaudit daily --now --keep-images 2 "
    daily += "--seed lifetime --seed-every 1s"
    job = guest.spawn(daily)
    wait_until(guest, "grep -q POSIX /proc/locks")
    assert "SCHED_IDLE" in guest.output(f"chrt -p {job.pid}")
    assert "still running" in guest.run(daily).stderr
    assert job.wait().status == 0
    oldest = guest.output("ls kept/images").split()
    assert guest.output(daily) + guest.output(daily) == ""
    kept = guest.output("ls kept/images").split()
    assert (len(oldest), len(kept), set(oldest) & set(kept)) == (2, 4, set())
    assert len(guest.output("ls kept/runs").split()) == 3


def test_a_failed_scan_is_news_and_shows_in_the_metrics(guest):
    guest.output('printf \'via = "lime"\\nmetrics_file = "failed.prom"\' >failing.toml')
    done = guest.run("MEMAUDIT_HOME=/scratch/failed memaudit daily --now --settings failing.toml")
    assert (done.status, done.stderr.count("\n")) == (2, 1)
    metrics = guest.output("cat failed.prom")
    assert 'memaudit_daily_exit_status{host="lab"} 2.0' in metrics
    assert 'memaudit_last_good_scan_timestamp_seconds{host="lab"} 0.0' in metrics


def test_a_full_disk_loses_nothing(guest):
    guest.output("mkdir /small && mount -t tmpfs -o size=200k,mode=700 small /small")
    done = guest.run(["env", "MEMAUDIT_HOME=/small", "python", "-c", RECORD_FOR_EVER])
    assert "disk is full" in done.stderr
    assert len(scans_in(guest, "/small")) == len(done.stdout.split()) > 0


def test_a_power_cut_loses_nothing(guest):
    job = guest.spawn(["env", "MEMAUDIT_HOME=/scratch/cut", "python", "-c", RECORD_FOR_EVER])
    job.wait_for_output("20\n")
    promised = len(job.stdout.split())
    guest.stop()
    guest.start()
    results = scans_in(guest, "/scratch/cut")
    assert len(results) >= promised
    assert all(len(each["needles"]) == 3 and each["owners"] for each in results)


def test_another_users_link_is_replaced_and_not_followed(guest):
    guest.output("mkdir theirs; mkfifo fifo; ln -s ../fifo theirs/m.prom; chown -hR nobody theirs")
    guest.output("""echo 'metrics_file = "theirs/m.prom"' >linked.toml""")
    guest.run("memaudit daily --now --settings linked.toml", timeout=120).check(0, 1)
    assert "memaudit_daily_exit_status" in guest.output("test -f theirs/m.prom && cat theirs/*")


def test_news_that_nobody_attends_goes_to_the_system_log_too(guest):
    guest.output("""printf 'via = "devmem"\\nstart_delay = "1s"' >failing.toml""")
    log = guest.spawn(["python3", "-c", ONE_LOG_LINE])
    log.wait_for_output("listening")
    guest.run("memaudit daily --settings failing.toml").check(2)
    assert "memaudit: Could not scan" in log.wait(30).check().stdout
