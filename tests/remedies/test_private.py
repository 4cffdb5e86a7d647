"""Private sessions on a kernel that erases what is freed."""

import json

import pytest

from memaudit.units import MIB
from tests.remedies.outside import left, seed

AS_SUDO = "SUDO_UID=1000 SUDO_GID=1000"


def run_of(text):
    return json.loads(text)["run"]


@pytest.fixture(scope="module")
def guest(boot_for_module):
    return boot_for_module(memory=384 * MIB, append="init_on_free=1", disks=[32 * MIB])


def test_writes_are_discarded_except_where_kept(guest):
    guest.output("mkdir -m 777 'a, b:c' work; echo old >work/file; chmod 666 work/file")
    script = (
        "echo new >work/file; cat work/file; id -u; echo saved >'a, b:c/file';"
        "touch /tmp/trace /dev/shm/trace; ipcmk -M 4096 >/dev/null;"
        "awk '/core/ {print $5, $6}' /proc/self/limits; (sleep 2; touch 'a, b:c/late') & exit 7"
    )
    done = guest.run(
        ["env", *AS_SUDO.split(), "memaudit", "private", "--keep", "a, b:c", "sh", "-c", script]
    ).check(7)
    assert done.stdout.splitlines() == ["new", "1000", "1 1"]
    assert "writes to files will be discarded, except to /scratch/a, b:c" in done.stderr
    assert "network packets" in done.stderr
    assert guest.output("cat work/file 'a, b:c/file' 'a, b:c/late'") == "old\nsaved\n"
    traces = "ls -d /tmp/trace /dev/shm/* /sys/fs/cgroup/memaudit*; tail -n+2 /proc/sysvipc/shm"
    assert guest.run(traces).stdout == ""


@pytest.mark.extended
def test_files_that_it_read_are_evicted_and_no_others(guest):
    run = run_of(guest.run("memaudit seed -c stdout --size 1MiB --json >read").check().stderr)
    guest.output("sync; memaudit private -- true")
    assert left(guest, run)["stdout"] == MIB // 32
    guest.output("memaudit private -- cat read >/dev/null")
    assert left(guest, run) == {}
    assert "oom-killer" not in guest.output("dmesg")


@pytest.mark.extended
def test_nothing_is_swapped(guest):
    guest.output("mkswap /dev/vdb && swapon /dev/vdb")
    inside = guest.output("memaudit private -- memaudit seed -c swap --size 1MiB --json")
    assert left(guest, run_of(inside), guest.disks[1]) == {}
    assert left(guest, seed(guest, "-c swap --size 1MiB"), guest.disks[1])


def test_it_is_erased_even_if_memaudit_is_killed(guest):
    script = "memaudit seed -c stdout --size 1MiB --json >/dev/shm/held 2>run; cat run; sleep 1h"
    session = guest.spawn(["memaudit", "private", "sh", "-c", script])
    session.wait_for_output("skipped")
    run = run_of(session.stdout)
    assert left(guest, run)["stdout"] == MIB // 32
    guest.output(f"kill -KILL {session.pid}")
    guest.output("while ls /sys/fs/cgroup | grep -q memaudit; do sleep 0.2; done", timeout=120)
    assert left(guest, run) == {}
    assert guest.run("pidof sleep").status == 1


@pytest.mark.extended
def test_a_canary_is_found_only_where_it_was_let_out(guest):
    guest.output("mkdir /dev/shm/out")
    command = "memaudit private --json --canary stdin {} -- sh -c 'cat >/dev/shm/{}'"
    assert json.loads(guest.output(command.format("", "copy")))["verdict"] == "clean"
    leaked = guest.run(command.format("--keep /dev/shm/out", "out/copy")).check(1)
    assert {each["kind"] for each in json.loads(leaked.stdout)["owners"]} == {"shm"}
    guest.output("rm -r /dev/shm/out")


@pytest.mark.extended
def test_it_says_what_it_lacks_and_what_is_wrong(guest):
    guest.output("mkdir broken; ln -s /bin/false broken/cc")
    script = "sh -c 'echo ${LD_PRELOAD-none}'"
    bare = guest.run(f"MEMAUDIT_HOME=new PATH=$PWD/broken:$PATH memaudit private {script}")
    assert bare.check().stdout == "none\n"
    assert "cleared only at the end" in bare.stderr
    assert "cannot run absent" in guest.run("memaudit private absent").check(2).stderr
    assert "no absent to keep" in guest.run("memaudit private --keep absent id").check(2).stderr
    assert "memaudit" not in guest.output("ls /sys/fs/cgroup")
