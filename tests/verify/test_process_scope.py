import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.builders import needle, result_of
from tests.conftest import COMMAND

DELIVERIES = [
    ("stdin", "stdin"),
    ("tty", "tty"),
    ("arg", "arg={canary}"),
    ("env:KEY", "env"),
    ("file:key", "file=key"),
]


@pytest.fixture
def verify(memaudit, vault, tmp_path):
    def run(*habits, canary="stdin", options=(), program=vault, **process_options):
        command = ["verify", "--scope", "process", "--json", "--canary", canary, *options]
        return memaudit(*command, "--", program, *habits, cwd=tmp_path, **process_options)

    return run


@pytest.mark.parametrize(("canary", "source"), DELIVERIES)
def test_tells_a_leaky_program_from_a_tidy_one(verify, tmp_path, canary, source):
    leaky = result_of(verify(source, canary=canary), 1)
    assert needle(leaky, "canary")["copies"] == 1
    tidy = result_of(verify(source, "wipe", canary=canary), 0)
    assert tidy["command"]["exit_status"] == 7
    assert "process scope" in tidy["coverage"]["scope"]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("canary", ["stdin", "tty", "file:key"])
def test_a_canary_that_was_never_read_proves_nothing(verify, canary):
    assert "never read" in result_of(verify("none", canary=canary), 3)["doubts"][0]


@pytest.mark.parametrize(
    ("habit", "place", "whole"),
    [
        ("heap", "heap", True),
        ("free", "freed heap", False),
        ("free-large", "freed heap", False),
        ("thread", "freed heap", False),
        ("free-huge", "memory given back unwiped", True),
        ("stack", "dead stack", True),
    ],
)
def test_names_the_place(verify, habit, place, whole):
    (finding,) = result_of(verify("stdin", habit, "wipe"), 1)["findings"]
    assert re.fullmatch(rf"vault \(pid \d+\) {place}", finding["owner"]["label"])
    assert (finding["whole"], finding["owner"]["allocated"]) == (whole, habit == "heap")


@pytest.mark.parametrize("habits", [("child", "wipe"), ("crash",), ("exec",)])
def test_sees_memory_however_it_is_given_up(verify, habits):
    assert needle(result_of(verify("stdin", *habits), 1), "canary")["copies"] == 1


@pytest.mark.slow
def test_a_daemon_escapes(verify):
    (doubt,) = result_of(verify("stdin", "daemon", "wipe"), 3)["doubts"]
    os.kill(int(re.search(r"pid (\d+)\) is still running", doubt)[1]), signal.SIGKILL)


@pytest.mark.parametrize("habit", ["send=running.sock", "socketcall=running.sock"])
def test_handing_off_to_a_running_program_escapes(verify, tmp_path, habit):
    result_of(verify("stdin", habit, "wipe"), 0)
    with socket.socket(socket.AF_UNIX) as running:
        running.bind(str(tmp_path / "running.sock"))
        running.listen()
        assert "running.sock" in result_of(verify("stdin", habit, "wipe"), 3)["doubts"][0]


@pytest.mark.parametrize("rename", [os.symlink, os.rename])
def test_a_socket_under_another_name_is_a_hand_off_too(verify, tmp_path, rename):
    with socket.socket(socket.AF_UNIX) as running:
        running.bind(str(tmp_path / "first"))
        running.listen()
        rename(tmp_path / "first", tmp_path / "omnibus")
        assert "omnibus" in result_of(verify("stdin", "send=omnibus", "wipe"), 3)["doubts"][0]


def test_so_is_a_local_udp_port(verify):
    with socket.socket(type=socket.SOCK_DGRAM) as running:
        running.bind(("127.0.0.1", 0))
        script = f"read -n 1 first; echo >/dev/udp/127.0.0.1/{running.getsockname()[1]}"
        assert "127.0.0.1" in str(json.loads(verify("-c", script, program="bash").stdout)["doubts"])
    assert "127.0.0.1" not in verify("-c", script, program="bash").stdout


@pytest.mark.slow
@pytest.mark.parametrize(("then", "output"), [("input('Token: ')", "48"), ("''", "0")])
def test_a_canary_that_is_discarded_unread_is_typed_again(verify, then, output):
    script = (
        "import select, termios; print('Connecting', end='', flush=True)\n"
        "select.select([], [], [], 3); termios.tcflush(0, termios.TCIFLUSH)\n"
        f"print('length', len({then}))"
    )
    ran = verify("-c", script, program=sys.executable, canary="tty", stdin=subprocess.DEVNULL)
    assert f"length {output}" in ran.stderr
    assert ("never read" in ran.stdout) == (output == "0")


def test_looks_when_a_line_appears(verify):
    when = ["--when", "vault locked"]
    early = verify("stdin", "say", "wipe", options=when)
    assert result_of(early, 1)["command"]["exit_status"] == 7
    assert early.stderr == "vault locked\n"
    result_of(verify("stdin", "wipe", "say", options=when), 0)
    assert "--when" in result_of(verify("stdin", "wipe", options=when), 3)["doubts"][0]


@pytest.mark.slow
def test_looks_after_a_delay(verify):
    result_of(verify("stdin", "nap", "nap", "wipe", options=["--when", "3s"]), 1)


@pytest.mark.slow
def test_piped_input_that_is_left_unread_is_not_taken_for_the_canary(verify):
    result_of(verify("tty", "nap", "wipe", canary="tty", input="never read\n"), 0)


def test_a_typed_canary_is_not_echoed(verify):
    typed = verify("-c", "input('Key: ')", canary="tty", program=sys.executable)
    result_of(typed, 1)
    assert typed.stderr.strip() == "Key: " + "*" * 48


def test_a_shown_canary_is_pasted_and_signals_reach_the_command(vault):
    command = [COMMAND, "verify", "--scope", "process", "--canary", "show", "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    script = "read key; echo got it; read never"
    with subprocess.Popen([*command, "sh", "-c", script], text=True, **pipes) as session:
        canary = [session.stderr.readline() for _ in range(3)][-1].strip()
        print(canary, file=session.stdin, flush=True)
        assert session.stdout.readline() == "got it\n"
        session.terminate()
        report = session.stdout.read()
    assert len(canary) >= 32
    assert session.returncode == 1
    assert "sh exited with status 143" in report
    assert canary[:8] not in report


@pytest.mark.parametrize(
    "arguments",
    [
        "--canary stdin",
        "--canary carrier-pigeon -- true",
        "--canary arg -- true",
        "--canary file:. -- true",
        "--canary stdin -- ./no-such-program",
    ],
)
def test_bad_input_gets_one_line_and_exit_2(memaudit, arguments):
    refused = memaudit("verify", "--scope", "process", *arguments.split())
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert "internal error" not in refused.stderr


@pytest.mark.parametrize(
    "habit",
    [
        "shrink",
        "map-over",
        "move-over",
        "fexec",
        "shared",
        "shared-removed",
        "system-v",
        "system-v-split",
        "ipc",
        "thread-exec",
    ],
)
def test_memory_that_is_discarded_in_a_rarer_way_is_read_first(verify, habit):
    assert needle(result_of(verify("stdin", habit, "wipe"), 1), "canary")["copies"] == 1


def test_a_child_that_reads_the_secret_and_then_runs_a_program_is_seen(verify):
    result_of(verify("-c", "(read secret; exec /bin/true); :", program="sh"), 1)
    result_of(verify("none", "child-reads"), 1)


def test_a_child_that_runs_a_program_gives_up_only_the_pages_that_are_its_alone(verify):
    result_of(verify("stdin", "spawn"), 0)
    assert needle(result_of(verify("stdin", "spawn-after-wiping"), 1), "canary")["copies"] == 1


@pytest.mark.slow
def test_children_that_execute_at_once_do_not_leave_a_page_to_each_other(verify):
    for _ in range(8):
        assert needle(result_of(verify("stdin", "siblings"), 1), "canary")["copies"] == 1


def test_a_child_that_shrinks_the_heap_that_it_inherited_is_seen(verify):
    assert needle(result_of(verify("none", "child-shrinks-heap", "wipe"), 1), "canary")["copies"]


@pytest.mark.parametrize("trap", ["", "trap 'exit 143' TERM;"])
def test_a_command_that_our_own_signal_cuts_short_proves_nothing(tmp_path, trap):
    command = [COMMAND, "verify", "--scope", "process", "--canary", "file:key", "--", "sh", "-c"]
    script = f"{trap} head -c 1 key; while :; do sleep 0.1; done"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, script], cwd=tmp_path, **pipes) as session:
        session.stdout.read(1)
        session.terminate()
        assert b"cut the command short" in session.stdout.read()
    assert session.returncode == 3


def test_shared_memory_that_was_wiped_before_it_was_unmapped_is_clean(verify):
    result_of(verify("stdin", "shared-tidily", "wipe"), 0)
