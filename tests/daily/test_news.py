"""What `daily` makes of a scan. The scans here are made up; real ones need a guest."""

import os
import re
import time
from datetime import UTC, datetime

import pytest

from memaudit.audits.daily.job import Outcome, review
from memaudit.audits.daily.job_files import template
from memaudit.audits.daily.settings import Settings, load_settings
from memaudit.errors import MemauditError
from memaudit.history.database import history_path
from memaudit.history.store import load_results
from memaudit.render.report import load_saved
from memaudit.runs import Run, Seeding
from tests.reports.samples import FREE, RUN, process, scan

RAM = f"{RUN}/ram"


def reviewed(result, **settings):
    outcome = Outcome(result=result)
    review(outcome, result, Settings(**settings))
    return outcome


def test_stamps_are_news_only_past_their_age():
    assert reviewed(scan(30, [(RAM, FREE, 5)])).lines == []
    assert reviewed(scan(6, [(RAM, FREE, 5)]), max_age="7d").status == 0
    assert reviewed(scan(8, [(RAM, FREE, 0)]), max_age="7d").status == 0
    late = reviewed(scan(9, [(RAM, FREE, 5)]), max_age="7d")
    assert late.status == 1
    assert late.lines == [
        f"Old stamps: 5 of {RAM} are left after 9 d (max_age is 7 d); top owner: {FREE.label}"
    ]


def test_an_incomplete_scan_is_news_even_when_it_finds_young_stamps():
    outcome = reviewed(scan(1, [(RAM, FREE, 5)], doubts=["the control marker was not seen"]))
    assert (outcome.status, outcome.lines) == (3, ["Inconclusive: the control marker was not seen"])


@pytest.mark.slow
def test_an_acknowledged_finding_stays_quiet_until_its_holder_changes(memaudit):
    first = reviewed(scan(0, [("pem_key", process("sshd", 300), 1)]))
    assert first.status == 1
    finding = re.match(r"New finding (\w+): pem_key in sshd", first.lines[0])[1]
    assert finding in memaudit("acknowledge").stdout
    assert memaudit("acknowledge", "0000").returncode == 2
    assert memaudit("acknowledge", finding).returncode == 0

    assert reviewed(scan(1, [("pem_key", process("sshd", 999), 4)])).lines == []
    assert reviewed(scan(2, [("pem_key", process("nginx"), 1)])).status == 1
    assert reviewed(scan(3, [("pem_key", FREE, 1)])).status == 1
    memaudit("acknowledge", "--undo", finding)
    assert reviewed(scan(4, [("pem_key", process("sshd"), 1)])).status == 1


def test_editing_the_secrets_ends_their_acknowledgements(memaudit, tmp_path):
    secrets = tmp_path / "secrets.txt"
    secrets.touch()
    result = scan(0, [("secret-1", process("vault"), 1)])
    result.needles[0].kind = "secret"
    assert reviewed(result, secrets=str(secrets)).status == 1
    memaudit("acknowledge", "--all")
    assert reviewed(result, secrets=str(secrets)).status == 0
    os.utime(secrets, (time.time() + 1,) * 2)
    assert reviewed(result, secrets=str(secrets)).status == 1


@pytest.mark.parametrize("moved", [True, False])
def test_an_older_list_in_its_place_ends_them_too(memaudit, tmp_path, moved):
    older, secrets = tmp_path / "older.txt", tmp_path / "secrets.txt"
    older.touch()
    secrets.touch()
    result = scan(0, [("secret-1", process("vault"), 1)])
    result.needles[0].kind = "secret"
    reviewed(result, secrets=str(secrets))
    memaudit("acknowledge", "--all")
    assert reviewed(result, secrets=str(secrets)).status == 0
    in_its_place = older.replace(secrets) if moved else older
    assert reviewed(result, secrets=str(in_its_place)).status == 1


def test_an_unproven_run_is_a_doubt_until_a_scan_sees_it():
    channels = [Seeding(channel="ram", stamps=9)]
    Run(run=RUN, seeded_at=datetime.now(UTC), host="alpha", boot_id="", channels=channels).save()
    assert reviewed(scan(0, [(RAM, FREE, 0)])).status == 3
    assert load_results()[0].verdict == "inconclusive"
    assert reviewed(scan(1, [(RAM, FREE, 9)])).status == 0
    assert reviewed(scan(2, [(RAM, FREE, 0)])).status == 0


def test_a_broken_history_hides_no_finding(memaudit_home, tmp_path):
    memaudit_home.mkdir()
    history_path().write_text("not a database" * 100)
    result = scan(0, [("pem_key", process("sshd"), 1)])
    outcome = reviewed(result, result_file=str(tmp_path / "latest.json"))
    assert outcome.status == 1
    assert "Could not record the scan" in outcome.lines[-1]
    assert load_saved(tmp_path / "latest.json") == [result]


def test_many_findings_make_a_short_mail():
    outcome = reviewed(scan(0, [("pem_key", process(f"job-{n}"), 1) for n in range(500)]))
    assert (len(outcome.lines), outcome.unacknowledged) == (12, 500)


def test_the_example_shows_every_setting_and_loads_as_windows_saves_it(tmp_path):
    text = re.sub(r"^#(?=\w)", "", template("daily.toml"), flags=re.MULTILINE)
    assert set(re.findall(r"^(\w+) =", text, re.MULTILINE)) == set(Settings.__struct_fields__)
    (tmp_path / "daily.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    settings = load_settings(tmp_path / "daily.toml", keep_images=0, seed=None)
    assert settings.secrets == str(tmp_path / "secrets.txt")
    assert (settings.keep_images, settings.seed) == (0, "lifetime")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('maxage = "7d"', "maxage"),
        ('max_age = "soon"', "max_age: 'soon' is not a duration"),
        ("max_age = 7", "max_age"),
        ('rate_limit = "0"', "at least 1MiB"),
        ("keep_images = -1", "keep_images"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, line, cause):
    (tmp_path / "daily.toml").write_text(line)
    with pytest.raises(MemauditError, match=rf"daily\.toml: .*{cause}"):
        load_settings(tmp_path / "daily.toml")
