"""Opening the kernel of each guest, and only that kernel."""

import json
from dataclasses import replace

import pytest

from memaudit.errors import UnavailableError
from memaudit.images.opening import open_image
from memaudit.kernel.program import open_kernel, search_for_kernel
from memaudit.lab.kernels import find_kernel
from memaudit.owners.physical import PhysicalOwners
from memaudit.ranges import PAGE_SIZE
from tests.owners.debug_info import fetch_vmlinux
from tests.owners.overlay import Overlay, note_pages
from tests.owners.places import find_markers, owners_of
from tests.owners.planted import MACHINES, shared_guest


def test_symbols_agree_with_proc_kallsyms(planted, kernel):
    assert len(planted.truth["symbols"]) > 15
    assert set(planted.truth["symbols"].items()) <= set(kernel.symbols)


def test_info_describes_the_image_and_its_kernel(memaudit, planted):
    machine = MACHINES[planted.machine]
    info = json.loads(memaudit("info", planted.image, "--json").stdout)
    assert (info["format"], info["gaps"], info["notes"]) == ("elf", [], [])
    assert info["size"] == sum(each["end"] - each["start"] for each in info["ranges"]) >= 640 << 20
    assert info["kernel"]["release"] == planted.release
    if machine.architecture == "amd64":
        assert info["kernel"]["paging_levels"] == (5 if "la57=on" in machine.cpu else 4)
    assert f"Linux {planted.release} on" in memaudit("info", planted.image).stdout


def test_notes_of_other_kernels_are_passed_over(kernel):
    image, text = kernel.memory.source, kernel.note.text
    where = "NUMBER(phys_base)" if "NUMBER(phys_base)" in kernel.note else "NUMBER(kimage_voffset)"
    decoys = [
        text.replace(kernel.release, "6.6.6-other"),
        text.replace(
            f"{where}={kernel.note.value(where)}", f"{where}={kernel.note[where] + (2 << 20)}"
        ),
        text.replace("PAGESIZE=4096", "PAGESIZE=65536"),
        "OSRELEASE=%s\n",
    ]
    first = image.ranges[0].start + PAGE_SIZE
    pages = {first + n * PAGE_SIZE: f"{each}\0".encode() for n, each in enumerate(decoys)}
    source = Overlay(image, pages)
    assert open_kernel(source, [*pages, *note_pages(image)]).note.text == text
    for decoy in pages:
        with pytest.raises(UnavailableError):
            open_kernel(source, [decoy])


def test_an_earlier_boot_that_is_wholly_intact_is_passed_over(boot, tmp_path):
    # The first boot keeps to the upper half of RAM, and the second to the lower. Both keep off
    # the very top, where each boot's initramfs is loaded.
    guest = boot(memory_file=True, memory=768 << 20, append="memmap=368M$16M mem=704M")
    guest.output("sleep 2")
    guest.stop()
    guest.start(replace(guest.spec, append="mem=384M"))
    text_start = int(guest.output("grep -m1 ' _stext$' /proc/kallsyms").split()[0], 16)
    guest.dump(tmp_path / "image")
    with open_image(tmp_path / "image") as source:
        pages = note_pages(source)
        each_alone = [open_kernel(source, [page]).symbol("_stext") for page in pages]
        assert len(each_alone) == 2
        assert open_kernel(source, pages).symbol("_stext") == text_start
    (tmp_path / "image").unlink()


@pytest.mark.guest
@pytest.mark.extended
@pytest.mark.timeout(3600)
def test_vmlinux_stands_in_for_btf(tmp_path_factory):
    vmlinux = fetch_vmlinux(find_kernel("5.10"))
    with open_image(shared_guest("5.10", tmp_path_factory).image) as image:
        kernel = search_for_kernel(image)
        addresses = [each[0] for each in find_markers(image).values()]
        no_btf = Overlay(image, {kernel.memory.physical(kernel.symbol("__start_BTF")): bytes(8)})
        with pytest.raises(UnavailableError, match="--vmlinux"):
            search_for_kernel(no_btf)
        finder = PhysicalOwners(search_for_kernel(no_btf, vmlinux))
        assert owners_of(finder, addresses) == owners_of(PhysicalOwners(kernel), addresses)
        assert finder.notes == []
    with (
        open_image(shared_guest("6.1", tmp_path_factory).image) as other,
        pytest.raises(UnavailableError, match="another build"),
    ):
        search_for_kernel(other, vmlinux)
