import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from memaudit.lab.agent import GuestError
from memaudit.units import MIB


@pytest.fixture(scope="module")
def host_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "a, b.txt"
    path.write_text("the host's")
    return path


@pytest.fixture(scope="module")
def guest(boot_for_module, host_file):
    return boot_for_module(
        memory=256 * MIB,
        append="lab_marker=1",
        packages=["sl"],
        disks=[8 * MIB],
        memory_file=True,
        exports=[host_file],
    )


def test_a_command_gives_its_status_and_both_streams(guest):
    outcome = guest.run("cat; echo complaint >&2; exit 7", stdin=b"input")
    assert (outcome.status, outcome.stdout, outcome.stderr) == (7, "input", "complaint\n")
    with pytest.raises(GuestError, match="exited with 7: complaint"):
        outcome.check()


def test_arguments_reach_a_program_untouched(guest):
    awkward = "$(reboot) 'é' \"x\"\n*"
    assert guest.output(["printf", "%s", awkward]) == awkward


def test_the_spec_is_honoured(guest):
    assert guest.output("uname -r").strip() == guest.kernel.release
    assert "lab_marker=1" in guest.output("cat /proc/cmdline")
    assert int(guest.output("blockdev --getsize64 /dev/vdb")) == 8 * MIB
    assert guest.run("test -x /usr/games/sl && modprobe vfat").status == 0


def test_the_guest_sees_host_files_and_cannot_change_them(guest, host_file):
    assert guest.output(["cat", host_file]) == "the host's"
    guest.run(["tee", host_file], stdin=b"the guest's").check()
    assert guest.output(["cat", host_file]) == "the guest's"
    assert host_file.read_text() == "the host's"


def test_there_is_no_network_and_no_host_process(guest):
    assert guest.output("ls /sys/class/net").split() == ["lo"]
    assert guest.output("ls -d /.lab/host/*/kcore /.lab/host/*/proc 2>/dev/null; true") == ""
    assert guest.output("ls /.lab/host/*/passwd").strip()


def test_the_shared_folder_is_current_in_both_directions(guest):
    for text in ("first", "second and longer"):
        (guest.shared / "in").write_text(text)
        guest.output("cp /shared/in /shared/out")
        assert (guest.shared / "out").read_text() == text


def test_a_background_job_takes_signals(guest):
    job = guest.spawn("echo waiting; exec sleep 600")
    job.wait_for_output("waiting")
    job.kill(signal.SIGINT)
    assert job.wait(60).status == 128 + signal.SIGINT


def test_a_command_that_overruns_is_killed(guest):
    job = guest.spawn(["sleep", "601"])
    assert job.pid
    with pytest.raises(GuestError, match="3 s passed"):
        job.finish(3)
    job.wait(60)
    assert "601" not in guest.output("cat /proc/[0-9]*/cmdline 2>/dev/null; true")


def test_a_power_cycle_keeps_the_disk_and_the_memory_file(guest):
    boot_id = guest.output("cat /proc/sys/kernel/random/boot_id")
    guest.output("echo kept | tee /var/lib/memaudit/a /etc/b; printf 'in-%s' ram >/run/c; sync")
    guest.stop()
    assert b"in-ram" in guest.memory_file.read_bytes()
    with pytest.raises(GuestError, match="not running"):
        guest.run("true")
    guest.start()
    assert guest.run("cat /var/lib/memaudit/a /etc/b /run/c").stdout == "kept\nkept\n"
    assert guest.output("cat /proc/sys/kernel/random/boot_id") != boot_id


SORTS = """
import numpy as np
from memaudit.sorting import among, numbered, sort_order
for seed in range(50):
    values = np.random.default_rng(seed).integers(0, 1 << 40, 500)
    assert values[sort_order(values)].tolist() == sorted(values.tolist())
    distinct, places = numbered(values)
    assert (distinct[places] == values).all()
    assert among(values, values[::2]).tolist() == [True, False] * 250
"""


def test_our_sorts_are_right_under_emulation(guest):
    assert guest.run(["python3", "-c", SORTS]).stderr == ""


def test_a_crash_is_reported_at_once(guest):
    with pytest.raises(GuestError, match="Kernel panic"):
        guest.run("echo c >/proc/sysrq-trigger")
    guest.reset(sync=False)
    assert guest.output("echo again") == "again\n"


@pytest.mark.guest
def test_qemu_dies_with_a_killed_parent(tmp_path):
    script = (
        "from memaudit.lab.guest import Guest\n"
        "Guest.wait_for_boot = lambda self: input('started\\n')\n"
        "Guest().__enter__()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as parent:
        assert parent.stdout.readline() == b"started\n"
        qemu = os.pidfd_open(
            int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
        )
        assert not select.select([qemu], [], [], 0)[0]
        parent.kill()
    assert select.select([qemu], [], [], 30)[0]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("spec", "proof"),
    [
        ({"kernel": "5.10", "lime": True}, "memaudit capture --via lime a.zst"),
        ({"kernel": "6.12", "lime": True}, "memaudit capture --via lime a.zst"),
        ({"kernel": "7.2"}, "memaudit capture a.zst"),
        ({"init": "systemd"}, "systemctl is-active basic.target && memaudit --version"),
        ({"firmware": "ovmf", "lime": True}, "ls /sys/firmware/efi && memaudit scan --via lime"),
    ],
    ids=str,
)
def test_other_guests_work_and_reboot(boot, spec, proof):
    guest = boot(**spec)
    guest.output(proof)
    guest.spawn("reboot")
    guest.wait_for_boot()
    guest.spawn("poweroff")
    guest.wait_for_power_off()
