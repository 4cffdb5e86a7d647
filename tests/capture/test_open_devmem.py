"""All of RAM through /dev/mem. No Debian kernel allows that, so a module lifts the check."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from memaudit.lab.lime import unpack_headers
from memaudit.linux.iomem import parse_ram, whole_pages
from memaudit.ranges import PAGE_SIZE, total_size
from memaudit.units import MIB
from tests.capture.test_machine import HIDE_PAGES, refusal, scan

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def guest(boot_for_module, tmp_path_factory):
    guest = boot_for_module(memory=288 * MIB, append="secretmem.enable=1")
    assert "STRICT_DEVMEM" in refusal(guest, "memaudit scan --via devmem")
    headers = unpack_headers(guest.kernel, tmp_path_factory.mktemp("headers"))
    shutil.copy(Path(__file__).with_name("open_devmem.c"), guest.shared)
    (guest.shared / "Kbuild").write_text("obj-m := open_devmem.o\n")
    options = [f"M={guest.shared}", "CC=gcc", "CONFIG_DEBUG_INFO_BTF_MODULES="]
    subprocess.run(["make", "-C", headers, *options, "modules"], check=True, timeout=300)
    guest.output("insmod /shared/open_devmem.ko")
    return guest


def test_all_of_ram_is_read_and_can_be_clean(guest):
    result = scan(guest, "--via devmem")
    ram = whole_pages(parse_ram(guest.output("cat /proc/iomem")))
    assert (result["verdict"], result["origin"]["format"]) == ("clean", "devmem")
    assert result["coverage"]["scanned_bytes"] == total_size(ram)


def test_it_agrees_with_a_dump_from_outside_and_names_owners(guest, memaudit, tmp_path):
    guest.output("memaudit seed -c stdout --size 16MiB >/dev/shm/stamps")
    dump = guest.dump(tmp_path / "outside.elf")
    [outside] = json.loads(memaudit("scan", "--json", "--no-owners", dump).stdout)["needles"]
    result = json.loads(guest.run("memaudit scan --json --via devmem").check(1).stdout)
    [live] = result["needles"]
    assert live["distinct"] == outside["distinct"] == live["seeded"]
    assert live["copies"] <= 1.001 * outside["copies"]
    held = [each["count"] for each in result["owners"] if each["kind"] == "shm"]
    assert held == [live["seeded"]]


def test_a_page_that_the_kernel_hides_is_a_gap(guest):
    job = guest.spawn(["python", "-c", HIDE_PAGES])
    job.wait_for_output("hidden")
    secret = int(job.stdout.split()[0])
    gaps = scan(guest, "--via devmem")["coverage"]["gaps"]
    assert [(gap["start"], gap["end"]) for gap in gaps] == [(secret, secret + PAGE_SIZE)]
