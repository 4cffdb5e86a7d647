"""What every command owes its user."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest

from memaudit.cli import cli
from memaudit.linux.processes import descendants
from memaudit.runs import all_runs
from tests import builders
from tests.conftest import COMMAND


def commands(group=cli, prefix=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*prefix, name))
        if not command.hidden and getattr(command, "invoke_without_command", True):
            yield (*prefix, name), command


COMMANDS = dict(commands())


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_has_an_example_and_the_exit_codes(path):
    assert re.search(
        rf"Examples?:.*memaudit {path[0]}.*Exit codes:", COMMANDS[path].help, re.DOTALL
    )


def test_help_loads_no_heavy_library():
    run = [sys.executable, "-X", "importtime", "-m", "memaudit", "--help"]
    imports = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    assert "memaudit.cli" in imports
    assert not re.findall(r"\| +(numpy|rich|drgn|yara_x|jinja2|volatility3)$", imports, re.M)


def test_the_shell_completes_commands_and_options(memaudit):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return memaudit(env=os.environ | words | {"_MEMAUDIT_COMPLETE": "bash_complete"}).stdout

    assert complete("memaudit ver") == "plain,verify\n"
    assert complete("memaudit scan --no-") == "plain,--no-owners\n"


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_scan_gives_no_verdict_and_leaves_no_worker(tmp_path, ending):
    image = tmp_path / "image"
    image.touch()
    os.truncate(image, 1 << 37)
    rule = tmp_path / "slow.yar"
    rule.write_text("rule everywhere { condition: true }")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "scan", image, "--rules", rule], **pipes) as scan:
        while not descendants(scan.pid):
            assert scan.poll() is None
            time.sleep(0.01)
        time.sleep(random.Random(ending).random() / 4)
        scan.send_signal(ending)
        # The workers hold these pipes too, so this returns only once they are gone.
        output, complaint = scan.communicate(timeout=60)
    assert output == b""
    killed = (-ending, b"")
    expected = killed if ending == signal.SIGKILL else (2, b"memaudit: interrupted\n")
    assert (scan.returncode, complaint) == expected


@pytest.mark.slow
def test_seeders_killed_at_any_moment_leave_a_record_of_every_stamp(memaudit, tmp_path):
    rng = random.Random(1)
    command = [COMMAND, "seed", "-c", "stdout", "--size", "1GiB"]
    seeders = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    with (tmp_path / "image").open("wb") as image:
        for seeder in seeders:
            with seeder:
                image.write(seeder.stdout.read(32 * rng.randrange(1, 50_000)))
                seeder.kill()
    result = builders.result_of(memaudit("scan", tmp_path / "image", "--json"), 1)
    assert [needle["seeded"] for needle in result["needles"]] == [1 << 25] * 4
    assert [run.channels[0].proof for run in all_runs()] == [None] * 4


def test_a_full_disk_is_an_error_and_not_a_verdict(memaudit, tmp_path):
    (tmp_path / "image").write_bytes(bytes(99))
    with Path("/dev/full").open("w") as full:
        failed = memaudit("scan", tmp_path / "image", stdout=full)
    assert (failed.returncode, failed.stderr) == (2, "memaudit: No space left on device\n")
