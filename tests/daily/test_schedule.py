"""The job's files and guards. Nothing here installs anything: guests do that."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from memaudit.audits import trust
from memaudit.audits.daily.job_files import CRON_FILE, cron_files, systemd_files
from memaudit.errors import MemauditError

AWKWARD = ["a b", "100%", "it's", '"$HOME"', "`id`;", "-x", "é#"]


def cron_job(command, seconds):
    """The times, and the command as cron hands it to the shell."""
    text = cron_files(command, seconds)[CRON_FILE]
    times, job = re.search(r"^([*\d].*?) root (.*)$", text, re.MULTILINE).groups()
    assert not re.search(r"(?<!\\)%", job)
    return times, job.replace(r"\%", "%")


def test_awkward_words_reach_the_job_as_they_are():
    echo = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    _, job = cron_job([*echo, *AWKWARD], 60)
    assert json.loads(subprocess.check_output(["/bin/sh", "-c", job], env={})) == AWKWARD


@pytest.mark.parametrize("make", [cron_files, systemd_files])
@pytest.mark.parametrize("word", ["a\n* * * * * root id", "a\\"])
def test_what_cannot_be_quoted_is_refused(make, word):
    with pytest.raises(MemauditError, match="rename it"):
        make(["true", word], 60)


@pytest.mark.parametrize(
    ("minutes", "times", "step"),
    [
        (1, "* * * * *", 1),
        (7, "* * * * *", 1),
        (90, "*/30 * * * *", 30),
        (6 * 60, "23 */6 * * *", 360),
        (36 * 60, "23 */12 * * *", 720),
        (24 * 60, "23 4 * * *", 1440),
        (7 * 24 * 60, "23 4 * * *", 1440),
    ],
)
def test_cron_keeps_any_interval(minutes, times, step):
    found_times, job = cron_job(["echo", "ran"], 60 * minutes)
    assert found_times == times
    ticks = range(30_000_023, 30_000_023 + 3 * minutes, step)
    ran = [
        tick
        for tick in ticks
        if subprocess.check_output(["/bin/sh", "-c", f"date() {{ echo {60 * tick}; }}; {job}"])
    ]
    assert ran == [ran[0], ran[0] + minutes, ran[0] + 2 * minutes]


@pytest.mark.slow
def test_a_dry_run_shows_the_job_and_changes_nothing(memaudit, memaudit_home):
    done = memaudit("schedule", "install", "--dry-run", "--via", "cron", "--seed", "lifetime")
    assert f"@reboot root /usr/bin/env MEMAUDIT_HOME={memaudit_home} " in done.stdout
    assert "-I -m memaudit daily --every=86400s --seed=lifetime" in done.stdout
    assert str(memaudit_home) not in (CRON_FILE.read_text() if CRON_FILE.exists() else "")
    assert not memaudit_home.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--every", "10s"], "from 1m"),
        (["--every", "90s", "--via", "cron"], "whole minutes"),
        (["--seed-every", "7d"], "no plan"),
        (["--seed", "nonesuch"], "no plan 'nonesuch'"),
        (["--settings", "/nonesuch.toml"], "nonesuch.toml"),
    ],
)
def test_bad_options_get_one_line(memaudit, options, cause):
    done = memaudit("schedule", "install", "--dry-run", *options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


class TestTrust:
    @pytest.fixture
    def code(self, tmp_path, monkeypatch):
        """A private tree. Whoever runs the tests stands in for root."""
        monkeypatch.setattr(trust, "_TRUSTED_USERS", {0, os.geteuid()})
        module = tmp_path / "lib/package/module.py"
        module.parent.mkdir(parents=True)
        module.touch()
        for path in tmp_path.rglob("*"):
            path.chmod(0o755)
        trust.require_root_only([tmp_path / "lib"])
        return tmp_path / "lib"

    @pytest.mark.parametrize("weak", ["package/module.py", "package", ".", ".."])
    @pytest.mark.parametrize("mode", [0o775, 0o757])
    def test_anything_writable_in_or_above_the_code(self, code, weak, mode):
        path = (code / weak).resolve()
        path.chmod(mode)
        with pytest.raises(MemauditError, match=f"{re.escape(str(path))} is writable"):
            trust.require_root_only([code])

    def test_a_hidden_file_counts_only_if_python_loads_it(self, code):
        for name in (".lock", ".hook.pth"):
            trust.require_root_only([code])
            (code / name).touch()
            (code / name).chmod(0o666)
        with pytest.raises(MemauditError, match=r"hook\.pth is writable"):
            trust.require_root_only([code])

    def test_links_are_followed_and_loops_end(self, code, tmp_path):
        (tmp_path / "elsewhere").mkdir(0o755)
        (code / "link").symlink_to("../elsewhere")
        (code / "up").symlink_to("../lib")
        (code / "loop").symlink_to("../lib/loop")
        trust.require_root_only([code])
        (tmp_path / "elsewhere").chmod(0o777)
        with pytest.raises(MemauditError, match="elsewhere is writable"):
            trust.require_root_only([code])

    def test_a_sticky_folder_guards_only_what_is_already_in_it(self, code):
        code.parent.chmod(0o1777)
        trust.require_root_only([code])
        with pytest.raises(MemauditError, match="is writable"):
            trust.require_root_only([code.parent / "python311.zip"])

    def test_the_interpreter_and_the_package_are_checked(self):
        assert {Path(sys.executable), Path(trust.__file__).parents[1]} <= set(trust.code_paths())
