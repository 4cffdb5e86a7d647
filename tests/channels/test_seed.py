"""The command on this machine, with the channels that touch only its own processes."""

import json
import os
import re
import select
import signal
import socket
from pathlib import Path

import pytest

HARMLESS = ("ram", "heap", "stack", "tcp", "udp", "unix", "pipe", "tty", "tmpfs")


def options_for(channels):
    return [word for channel in channels for word in ("-c", channel)]


def holders(process):
    """Waits until the hold begins."""
    pairs = re.findall(r"(\w+) \(pid (\d+)\)", process.stderr.readline())
    return {channel: int(pid) for channel, pid in pairs}


@pytest.mark.parametrize("size", [32, 1_000_003])
def test_each_channel_proves_its_delivery(memaudit, memaudit_home, size):
    run = json.loads(memaudit("seed", "--json", "--size", size, *options_for(HARMLESS)).stdout)
    assert [each["channel"] for each in run["channels"]] == list(HARMLESS)
    assert all(each["proof"] and each["stamps"] == size // 32 for each in run["channels"])
    assert json.loads((memaudit_home / "runs" / f"{run['run']}.json").read_text()) == run


@pytest.mark.slow
def test_a_held_process_has_stamps_only_where_its_channel_says(memaudit, start_seed):
    pids = holders(start_seed("--hold", "1h", "--size", "1MiB", *options_for(HARMLESS)))
    found = {}
    for channel, pid in pids.items():
        result = json.loads(memaudit("scan", "--json", "--pid", pid).stdout)
        assert result["coverage"]["scanned_bytes"]
        found[channel] = sum(each["copies"] for each in result["needles"])
        if channel in ("heap", "stack"):
            assert {each["owner"]["path"] for each in result["findings"]} == {f"[{channel}]"}
    assert found == {name: 32768 if name in ("ram", "heap", "stack") else 0 for name in HARMLESS}


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]
)
def test_no_process_outlives_the_command(start_seed, number, status):
    process = start_seed("-c", "heap", "-c", "pipe", "--hold", "1h")
    watched = [os.pidfd_open(pid) for pid in holders(process).values()]
    assert len(watched) == 2
    process.send_signal(number)
    assert process.wait(60) == status
    for descriptor in watched:
        assert select.select([descriptor], [], [], 60)[0]
        os.close(descriptor)


def test_a_hold_ends_by_itself(memaudit):
    done = memaudit("seed", "-c", "stack", "--hold", "100ms", timeout=60)
    assert done.returncode == 0
    assert not Path("/proc", re.findall(r"pid (\d+)", done.stderr)[0]).exists()


@pytest.mark.parametrize(("sink", "status"), [("kept", 0), (os.devnull, 3)])
def test_without_proof_nothing_found_is_inconclusive(memaudit, tmp_path, sink, status):
    with (tmp_path / sink).open("wb") as output:
        done = memaudit("seed", "-c", "stdout", "--size", "1KiB", "--json", stdout=output)
    empty = tmp_path / "empty"
    empty.write_bytes(bytes(4096))
    assert memaudit("scan", empty, "--run", json.loads(done.stderr)["run"]).returncode == status


def test_a_reader_that_stops_early_is_an_error_with_a_record(start_seed, memaudit_home):
    process = start_seed("-c", "stdout")
    os.read(process.stdout.fileno(), 1)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), process.stdout.fileno())
    assert process.wait(60) == 2
    assert "stopped reading" in process.stderr.read()
    (record,) = memaudit_home.glob("runs/*.json")
    assert json.loads(record.read_text())["channels"][0]["proof"] is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-c", "x11"], "DISPLAY is not set"),
        (["-c", "wayland"], "WAYLAND_DISPLAY is not set"),
        (["-c", "pulse"], "cannot seed pulse"),
        (["-c", "file", "--folder", "/dev/shm"], "in memory"),
        (["-c", "file", "--folder", "no such folder"], "no such folder"),
        (["-c", "stack", "--size", "1GiB"], "smaller size"),
        (["-c", "ram", "--size", "30TiB"], "smaller size"),
        (["-c", "sound"], "pulse"),
        (["-c", "stdout"], "twice"),
        (["--folder", "."], "file and vm"),
    ],
)
def test_what_cannot_work_is_refused_before_any_seeding(memaudit, memaudit_home, arguments, words):
    done = memaudit("seed", "-c", "stdout", *arguments, errors="replace")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert done.stderr.count("\n") == 1
    assert not memaudit_home.exists()


@pytest.mark.parametrize("channel", ["x11", "pulse"])
def test_a_server_behind_a_tcp_port_is_never_contacted(memaudit, monkeypatch, channel):
    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        port = tunnel.getsockname()[1]
        monkeypatch.setenv("DISPLAY", f"127.0.0.1:{port - 6000}")
        monkeypatch.setenv("PULSE_SERVER", f"tcp:127.0.0.1:{port}")
        done = memaudit("seed", "-c", channel)
        assert not select.select([tunnel], [], [], 0)[0]
    assert done.returncode == 2
    assert "local" in done.stderr
