"""Kernel structures in a real image, damaged at random."""

import json
import random
import shutil
from bisect import bisect
from collections import defaultdict

import pytest

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.errors import UnavailableError
from memaudit.images import lime
from memaudit.images.opening import open_image
from memaudit.kernel.pages import PageArray
from memaudit.kernel.program import open_kernel
from memaudit.owners.physical import PhysicalOwners
from memaudit.owners.tasks import Tasks
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.units import MIB
from tests.owners.overlay import Overlay, note_pages
from tests.owners.places import find_markers, owners_of
from tests.owners.planted import marker


@pytest.fixture(scope="module")
def intact(kernel):
    """Where the markers are, who holds them, and the small reads that it took to learn that."""
    source = Overlay(kernel.memory.source)
    markers = find_markers(source.below).values()
    addresses = [each[0] for each in markers]
    notes = note_pages(source.below)
    owners = owners_of(PhysicalOwners(open_kernel(source, notes)), addresses)
    # A marker may lie beside a structure, and damage to the marker itself would change counts.
    copies = sorted(address for each in markers for address in each)
    reads = [
        (address, size)
        for address, size in sorted(source.reads)
        if bisect(copies, address - 40) == bisect(copies, address + size + 8)
    ]
    return notes, addresses, owners, reads


def random_damage(source, reads, seed, count):
    """Words that were read become NULL, noise, a cycle, or a pointer to something else."""
    chance = random.Random(seed)

    def a_word():
        address, size = chance.choice(reads)
        return (address + chance.randrange(size)) & -8

    damage = {}
    for _ in range(count):
        address = a_word()
        old = int.from_bytes(source.read(address, 8), "little")
        other = int.from_bytes(source.read(a_word(), 8), "little")
        nearby = int.from_bytes(source.read(address ^ 8, 8), "little")
        flipped = old ^ 1 << chance.randrange(64)
        new = chance.choice([0, (1 << 64) - 1, chance.getrandbits(64), other, nearby, flipped])
        damage[address] = new.to_bytes(8, "little")
    return damage


@pytest.mark.parametrize("seed", range(12))
def test_damage_costs_owners_but_never_changes_their_kind(kernel, intact, seed):
    notes, addresses, before, reads = intact
    below = kernel.memory.source
    source = Overlay(below, random_damage(below, reads, seed, count=4 << seed // 2))
    try:
        finder = PhysicalOwners(open_kernel(source, notes))
    except UnavailableError:
        return
    for address, was, now in zip(addresses, before, owners_of(finder, addresses), strict=True):
        # A buffer that cannot be reached falls back to the allocator that it came from.
        assert now.kind in (was.kind, "unknown", "slab", "vmalloc", "shm"), (was, now)
        finder.neighbours(address & -PAGE_SIZE, 1)


@pytest.mark.parametrize("member", ["flags", "lru", "mapping"])
def test_a_descriptor_that_contradicts_itself_names_no_new_owner(kernel, intact, member):
    """Each marker's page turns reserved, or into a tail, or anonymous. Chance does that rarely."""
    notes, addresses, before, _ = intact
    bit = 1 << kernel.constant("PG_reserved") if member == "flags" else 1
    array, damage = PageArray(kernel), {}
    kinds = ("slab",) if member == "mapping" else ("slab", "process", "file", "shm")
    chosen = [(at, was) for at, was in zip(addresses, before, strict=True) if was.kind in kinds]
    for address, _ in chosen:
        word = array.address(address // PAGE_SIZE) + kernel.offset("page", member)
        damage[kernel.memory.physical(word)] = (kernel.memory.word(word) | bit).to_bytes(
            8, "little"
        )
    finder = PhysicalOwners(open_kernel(Overlay(kernel.memory.source, damage), notes))
    for (_, was), now in zip(chosen, owners_of(finder, [at for at, _ in chosen]), strict=True):
        assert now.kind in (was.kind, "unknown"), (was, now)


def test_a_broken_task_list_is_read_from_its_other_end(kernel, intact):
    notes, addresses, before, _ = intact
    first_task = int(kernel.program["init_task"].tasks.next)
    cycle = {kernel.memory.physical(first_task): first_task.to_bytes(8, "little")}
    finder = PhysicalOwners(open_kernel(Overlay(kernel.memory.source, cycle), notes))
    assert owners_of(finder, addresses) == before
    assert "damaged" in finder.notes[0]


def test_a_damaged_process_costs_only_its_own_hits(planted, kernel, intact):
    notes, addresses, before, _ = intact
    (pid,) = planted.truth["heap"]["pids"]
    threads = Tasks(kernel).threads
    task = next(task for process, task in threads if process.pid == pid)
    damage = {kernel.memory.physical(int(task.mm.pgd.address_of_())): b"\xde" * 8}
    finder = PhysicalOwners(open_kernel(Overlay(kernel.memory.source, damage), notes))
    changes = defaultdict(set)
    for was, now in zip(before, owners_of(finder, addresses), strict=True):
        changes[was.pids == (pid,)].add("same" if now == was else now.kind)
    assert changes == {True: {"unknown"}, False: {"same"}}


def test_counts_are_exact_however_damaged_the_kernel(memaudit, planted, intact, tmp_path):
    image = shutil.copyfile(planted.image, tmp_path / "image")
    (tmp_path / "secrets").write_bytes(b"\n".join(map(marker, ["slab", "heap", "tcp", "tmpfs"])))

    def scan():
        done = memaudit("scan", image, "--secrets", tmp_path / "secrets", "--json", timeout=300)
        assert (done.returncode, done.stderr) == (1, "")
        result = json.loads(done.stdout)
        return [needle["copies"] for needle in result["needles"]], result

    counts, _ = scan()
    with open_image(image) as source, image.open("r+b", 0) as file:

        def overwrite(damage):
            for address, data in damage.items():
                file.seek(source._map.locate(address).offset)
                file.write(data)

        overwrite(random_damage(source, intact[3], seed=0, count=500))
        assert scan()[0] == counts
        overwrite(dict.fromkeys(intact[0], bytes(8)))
    counts_with_no_kernel, result = scan()
    image.unlink()
    assert counts_with_no_kernel == counts
    assert {owner["kind"] for owner in result["owners"]} == {"unknown"}
    assert any("no Linux kernel" in note for note in result["notes"])


def test_an_image_without_the_top_of_ram_is_not_clean(planted, kernel, tmp_path):
    """The headers agree with the file, so only the kernel can tell."""
    source = kernel.memory.source
    ram = max(source.ranges, key=lambda each: each.size)
    assert scan_image(Query(owners=False), planted.image).doubts == []
    kept = Range(ram.start, ram.end - 16 * MIB)
    with (tmp_path / "image").open("wb") as file:
        file.write(lime.header(Range(kept.start, kept.end + 1)))
        file.writelines(source.read(each.start, each.size) for each in kept.pieces(MIB))
        # Zeros at the end would raise a doubt of their own.
        file.write(b".")
    (doubt,) = scan_image(Query(owners=False), tmp_path / "image").doubts
    (tmp_path / "image").unlink()
    assert "lacks a part of RAM" in doubt
