"""`memaudit scan` as people and cron run it."""

import lzma
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tests import builders
from tests.builders import needle, result_of
from tests.conftest import COMMAND


def test_a_seeded_run_is_counted_with_its_share(memaudit, tmp_path):
    seeded = memaudit("seed", "-c", "stdout", "--size", "64KiB", text=False).stdout
    image = tmp_path / "-odd [bold] name\n.lime"
    image.write_bytes(builders.lime((4096, seeded[: 16 << 10] * 2 + builders.stamps(3))))
    result = result_of(memaudit("scan", image, "--json"), 1)
    run = seeded[7:11].hex()
    ours = needle(result, f"{run}/stdout")
    assert [ours[key] for key in ("seeded", "copies", "distinct")] == [2048, 1024, 512]
    assert needle(result, "0badcafe/ram")["seeded"] is None
    table = memaudit("scan", image)
    assert "25.0%" in table.stdout
    assert "-odd [bold] name\\n.lime" in table.stdout
    assert table.stderr == ""
    only = result_of(memaudit("scan", image, "--json", "--run", run.upper()), 1)
    assert [each["run"] for each in only["needles"]] == [run]


def test_a_run_is_clean_only_if_it_was_delivered(memaudit, tmp_path):
    image = tmp_path / "image"
    image.write_bytes(builders.stamps(3))
    run = result_of(memaudit("seed", "--size", "4KiB", "--json"), 0)["run"]
    assert result_of(memaudit("scan", image, "--json", "--run", run), 0)["verdict"] == "clean"
    unknown = result_of(memaudit("scan", image, "--json", "--run", "12345678"), 3)
    assert "no record" in unknown["doubts"][0]


@pytest.mark.parametrize(
    "arguments",
    [
        ["missing"],
        ["."],
        ["image", "--run", "nonsense"],
        ["image", "--pid", "1"],
        ["image", "--machine", "toaster"],
        ["image", "--verify"],
        ["image", "--iomem", "image"],
        ["image", "--html", "missing/page.html"],
        ["image", "--no-such-option"],
    ],
    ids=" ".join,
)
def test_bad_input_gets_one_line_and_exit_2(memaudit, tmp_path, arguments):
    (tmp_path / "image").write_bytes(b"memory")
    refused = memaudit("scan", *arguments, cwd=tmp_path)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert "internal error" not in refused.stderr


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_an_error_and_not_a_verdict(memaudit, tmp_path, options):
    (tmp_path / "image").write_bytes(bytes(100))
    reader, writer = os.pipe()
    os.close(reader)
    closed = memaudit("scan", tmp_path / "image", *options, stdout=writer)
    os.close(writer)
    assert (closed.returncode, closed.stderr) == (2, "memaudit: Broken pipe\n")


@pytest.mark.slow
def test_a_long_scan_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": terminal}
    shown = b""
    with subprocess.Popen(
        [COMMAND, "scan", "-"], env=os.environ | {"TERM": "xterm"}, **streams
    ) as scan:
        while b"Scanning" not in shown:
            scan.stdin.write(bytes(1 << 20))
            with suppress(BlockingIOError):
                shown += os.read(screen, 4096)
    assert scan.returncode == 0


def test_a_secret_typed_at_the_prompt_is_not_shown(tmp_path):
    (tmp_path / "image").write_bytes(b"..Zq3kP0vN8xWb1LmT..")
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    shown = b""
    with subprocess.Popen(
        [COMMAND, "scan", tmp_path / "image", "--secrets", "-"], **streams
    ) as scan:
        for prompts, line in enumerate([b"Zq3kP0vN8xWb1LmT\n", b"\n"], 1):
            while shown.count(b"Secret (") < prompts:
                shown += os.read(keyboard, 4096)
            os.write(keyboard, line)
        while b"Outside" not in shown:
            shown += os.read(keyboard, 4096)
    assert scan.returncode == 1
    assert b"Zq3k" not in shown


def test_a_process_is_scanned_by_its_virtual_addresses(memaudit):
    with subprocess.Popen(["sleep", "60"], env={"KEY": "Zq3kP0vN8xWb1LmT"}) as holder:
        try:
            options = ["scan", "--pid", holder.pid, "--secrets", "-", "--json"]
            found = result_of(memaudit(*options, input="Zq3kP0vN8xWb1LmT"), 1)
            result_of(memaudit(*options, input="some-other-Secret"), 0)
        finally:
            holder.kill()
    owner = found["findings"][0]["owner"]
    assert (owner["pids"], owner["path"], owner["allocated"]) == ([holder.pid], "[stack]", True)
    assert owner["virtual_address"] == found["findings"][0]["address"]


def test_the_page_replaces_an_earlier_page_and_nothing_else(memaudit, tmp_path):
    image, listed, page = (tmp_path / name for name in ("image", "list", "page"))
    image.write_bytes(b"memory")
    listed.write_bytes(b"Zq3kP0vN8xWb")
    scan = ["scan", image, "--secrets", listed, "--html"]
    assert [memaudit(*scan, each).returncode for each in (image, listed, page, page)] == [
        2,
        2,
        0,
        0,
    ]
    assert (image.read_bytes(), listed.read_bytes()) == (b"memory", b"Zq3kP0vN8xWb")


def test_no_page_replaces_the_page_that_is_scanned(memaudit, tmp_path):
    (page := tmp_path / "cached.html").write_text("<!doctype html>evidence")
    assert memaudit("scan", page, "--html", page).returncode == 2
    assert page.read_text().endswith("evidence")


def test_an_empty_name_is_not_the_rules_of_the_current_folder(memaudit, tmp_path):
    (tmp_path / "image").write_bytes(b"memory")
    (tmp_path / "stray.yar").write_text('rule stray { strings: $a = "absent" condition: $a }')
    scan = ("scan", "image", "--rules")
    assert [memaudit(*scan, each, cwd=tmp_path).returncode for each in ("", ".")] == [2, 0]


@pytest.mark.parametrize("level", [0, 1, 6, 7])
def test_lzma_of_any_level_is_not_taken_for_plain_memory(memaudit, tmp_path, level):
    (tmp_path / "image").write_bytes(lzma.compress(b"memory", lzma.FORMAT_ALONE, preset=level))
    assert memaudit("scan", tmp_path / "image").returncode == 3


def test_an_interrupt_that_lands_in_a_finaliser_still_ends_the_command():
    script = """
import signal, time
import memaudit.cli as cli

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

cli.cli.invoke = lambda _: (Finalised() and None) or time.sleep(20)
cli.main()
"""
    ended = subprocess.run([sys.executable, "-c", script, "doctor"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (2, "memaudit: interrupted\n")
