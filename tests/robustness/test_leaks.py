"""A command that handles a secret leaves no copy of its own, in RAM or on disk.

Each secret is held in one known place. The command must find it there, and so must a dump from
outside, which is the control.
"""

import random
import re
import string
import subprocess

import pytest

import memaudit
from memaudit.units import GIB, MIB
from tests.verify.conftest import vault  # noqa: F401

pytestmark = pytest.mark.extended

WITH_A_LIST = {
    "scan": "scan --secrets $list --rules all --record --html page.html",
    "scan with LiME": "scan --via lime --secrets $list",
    "scan of a process": "scan --pid $holder --secrets $list",
    "verify": "verify --secrets $list -- true",
    "daily": "daily --now --settings daily.toml",
    "wipe": "wipe --yes --secrets $list",
    "private": "private --secrets $list -- true",
}
WITH_A_CANARY = {
    "verify by stdin": "verify --canary stdin -- vault stdin",
    "verify by terminal": "verify --canary tty -- vault tty",
    "verify by file": "verify --canary file:key -- vault file=key",
    "verify by argument": "verify --scope process --when told --canary arg -- vault arg={canary}",
    "verify by variable": "verify --scope process --when told --canary env:KEY -- vault env",
    "private": "private --keep /dev/shm/out --canary stdin -- vault stdin",
}
SETTINGS = """
printf 'secrets = "%s"\\nresult_file = "result.json"\\nmetrics_file = "m.prom"' $list >daily.toml
"""
# Past the page cache, so that this page is the only copy.
HOLD = """
import mmap, os, signal, sys
page = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
os.readv(os.open(sys.argv[1], os.O_RDONLY | os.O_DIRECT), [page])
print("held", flush=True)
signal.pause()
"""


def secrets_for(name):
    """A password and a binary key."""
    rng = random.Random(name)
    return "".join(rng.choices(string.ascii_letters + "äß", k=40)), rng.randbytes(32)


@pytest.fixture(scope="module")
def guest(boot_for_module, tmp_path_factory, vault):  # noqa: F811
    """The lists lie on a disk of their own, made from outside."""
    lists = tmp_path_factory.mktemp("lists")
    for number, name in enumerate(WITH_A_LIST):
        password, key = secrets_for(name)
        (lists / str(number)).write_text(f"{password}\r\nhex:{key.hex()}\r\n", "utf-8-sig")
    disk = tmp_path_factory.mktemp("disk") / "lists"
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-b4096", "-d", lists, disk, "16M"], check=True)
    guest = boot_for_module(
        memory=320 * MIB, disk_size=GIB, disks=[disk], lime=True, exports=[vault.parent]
    )
    guest.output("mkdir /lists /dev/shm/out && mount -r /dev/vdb /lists")
    guest.output(["install", vault, "/usr/local/bin/vault"])
    return guest


def in_ram(guest, secrets):
    return memaudit.scan(guest.dump(guest.folder / "dump"), secrets=secrets).findings


def on_disk(guest, secrets):
    guest.output("sync")
    return memaudit.scan(guest.disks[0], secrets=secrets, owners=False).findings


@pytest.mark.parametrize("name", WITH_A_LIST)
def test_a_list_of_secrets(guest, name):
    path, secrets = f"/lists/{list(WITH_A_LIST).index(name)}", secrets_for(name)
    holder = guest.spawn(["python3", "-Sc", HOLD, path])
    holder.wait_for_output("held")
    done = guest.run(f"list={path} holder={holder.pid}{SETTINGS}memaudit {WITH_A_LIST[name]}")
    findings = in_ram(guest, secrets)
    holder.kill()
    assert "secret-1" in done.check(1).stdout and "secret-2" in done.stdout
    places = sorted((each.needle, each.owner.pids, each.owner.label) for each in findings)
    assert [place[:2] for place in places] == [
        ("secret-1", (holder.pid,)),
        ("secret-2", (holder.pid,)),
    ], places
    assert on_disk(guest, secrets) == []


@pytest.mark.parametrize("name", WITH_A_CANARY)
def test_a_canary(guest, name):
    guest.output("rm -f /dev/shm/out/*")
    done = guest.run(f"memaudit {WITH_A_CANARY[name]} save=/dev/shm/out/held tell wipe").check(1)
    canary = bytes(map(int, re.findall(r"<(\d+)>", done.stdout)))
    assert len(canary) == 48
    owners = [each.owner for each in in_ram(guest, canary)]
    assert [each.kind for each in owners] == ["shm"], owners
    assert on_disk(guest, canary) == []


def test_the_search_of_the_disk_finds_a_copy(guest):
    guest.output("cp /lists/0 copy")
    assert len(on_disk(guest, secrets_for("scan"))) >= 2
    guest.output("shred -u copy")
