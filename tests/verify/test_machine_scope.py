"""`verify` and live scans for secrets, in a guest, checked against dumps from outside."""

import sys
from pathlib import Path

import pytest

import memaudit
from tests.builders import needle, result_of
from tests.verify.test_process_scope import DELIVERIES

SECRET = "Zq3kP0vN8xWb1LmT7cRy5HsJ"
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@pytest.fixture(scope="module")
def guest(boot_for_module, vault):
    guest = boot_for_module(memory=320 << 20, exports=[vault.parent])
    guest.output(["install", vault, "/usr/local/bin/vault"])
    return guest


def outside(guest, tmp_path, **query):
    guest.dump(tmp_path / "dump")
    try:
        return memaudit.scan(tmp_path / "dump", **query)
    finally:
        (tmp_path / "dump").unlink()


def test_the_packs_are_quiet_on_a_fresh_guest_and_a_rule_does_not_find_itself(guest):
    rule = 'rule mine { strings: $a = "a-literal-in-my-own-rule" condition: $a }'
    (guest.shared / "mine.yar").write_text(rule)
    guest.output("dd if=/shared/mine.yar of=mine.yar bs=1M status=none")
    result = result_of(guest.run("memaudit scan --json --rules all --rules mine.yar"), 0)
    assert len(result["needles"]) > 20


@pytest.mark.parametrize(("canary", "source"), DELIVERIES)
def test_our_own_delivery_leaves_nothing(guest, canary, source):
    tidy = guest.run(["memaudit", "verify", "--json", "--canary", canary, "vault", source, "wipe"])
    assert "machine scope" in result_of(tidy, 0)["coverage"]["scope"]


def test_a_leak_is_found_in_freed_pages(guest):
    result = result_of(guest.run("memaudit verify --json --canary stdin -- vault stdin heap"), 1)
    assert needle(result, "canary")["copies"] == 2
    assert [(f["owner"]["kind"], f["preexisting"]) for f in result["findings"]] == [
        ("free", False)
    ] * 2


def test_sees_nearly_all_that_an_outside_dump_sees(guest, tmp_path):
    # The dump is taken between the seeder's end and the scan, by holding the session open.
    guest.output("mkfifo enter")
    session = guest.spawn("exec memaudit verify --json <>enter")
    session.wait_for_output("Ready")
    guest.output("memaudit seed --size 16MiB")
    (truth,) = outside(guest, tmp_path, owners=False).needles
    guest.output("echo >enter")
    seen = needle(result_of(session.wait(), 1), truth.name)
    print(f"verify saw {seen['distinct'] / truth.distinct:.2%} of {truth.distinct} stamps")
    assert truth.distinct > 0.5 * seen["seeded"]
    assert seen["distinct"] >= 0.95 * truth.distinct


def test_handling_a_secret_leaves_no_copy_in_ram_or_on_disk(guest, tmp_path):
    guest.output(["python3", "-c", WRITE_WITHOUT_A_TRACE, SECRET[::-1]])
    assert outside(guest, tmp_path, secrets=SECRET).needles[-1].copies == 0
    for command in ("scan", "verify --scope process -- true", "scan --pid 1"):
        name, _, rest = command.partition(" ")
        result = guest.run(f"memaudit {name} --json --secrets list {rest}")
        assert result.status in (0, 1)
        assert not needle(result_of(result, result.status), "secret-1")["copies"]
    guest.output("dd if=/dev/zero of=list bs=4k count=1 conv=notrunc,fsync status=none")
    assert not outside(guest, tmp_path, secrets=SECRET).needles[-1].found
    assert not memaudit.scan(guest.disks[0], secrets=SECRET, owners=False).needles[-1].found


WRITE_WITHOUT_A_TRACE = """
import mmap, os, sys
file = os.open("list", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
page = mmap.mmap(-1, 4096)
page[:] = b"\\n" * 4096
for index, letter in enumerate(reversed(sys.argv[1])):
    page[index] = ord(letter)
os.write(file, page)
page[:] = bytes(4096)
"""

HOLD_ACROSS_PAGES = """
import mmap, signal, sys
memory = mmap.mmap(-1, 64 * 4096, flags=mmap.MAP_PRIVATE)
for page in (1, 20, 30, 0):
    memory[page * 4096] = 1
for index, letter in enumerate(reversed(sys.argv[1])):
    memory[4096 - 7 + index] = ord(letter)
print("held", flush=True)
signal.pause()
"""


def test_a_secret_across_two_pages_is_whole_and_was_there_before(guest, tmp_path):
    secret = "s9Lw2Qe7Rt4Yu1Io"
    holder = guest.spawn(["python3", "-c", HOLD_ACROSS_PAGES, secret[::-1]])
    holder.wait_for_output("held")
    result = outside(guest, tmp_path, secrets=secret, run="00000000")
    (finding,) = result.findings
    assert (finding.whole, finding.address % 4096, finding.owner.pids) == (
        True,
        4089,
        (holder.pid,),
    )
    (guest.shared / "rule.yar").write_text(
        "rule r { strings: $a = /t4Yu[1]Io\\x00/ condition: $a }"
    )
    found = result_of(guest.run("memaudit verify --json --rules /shared/rule.yar -- true"), 1)
    holder.kill()
    assert [f["preexisting"] for f in found["findings"] if holder.pid in f["owner"]["pids"]] == [
        True
    ]


def test_process_scope_needs_no_root_even_for_a_program_that_guards_itself(guest):
    # Python may live in root's own folder.
    guest.run(["chmod", "o+rx", *Path(sys.base_prefix).parents, *Path(sys.prefix).parents])
    command = f"HOME=/tmp {AS_NOBODY} memaudit verify --json --canary stdin vault stdin guard"
    assert "process scope" in result_of(guest.run(command), 1)["coverage"]["scope"]
    result_of(guest.run(f"{command} wipe"), 0)


def test_under_sudo_the_command_runs_as_its_user_with_their_desktop(guest):
    as_root = "env -u DISPLAY SUDO_UID=65534 SUDO_GID=65534 memaudit verify --scope process"
    guest.output("cp /bin/sh /tmp/sudo")
    script = f"{as_root} -- sh -c 'echo $(id -u) $DISPLAY $USER'; true"
    output = guest.output(["env", "DISPLAY=:7", "USER=nobody", "/tmp/sudo", "-c", script])
    assert output.startswith("65534 :7 nobody\n")
