"""Every copy of every marker must get the owner that the guest itself reported."""

import json
from collections import Counter

import msgspec
import numpy as np
import pytest

from memaudit.owners.physical import PhysicalOwners
from memaudit.ranges import PAGE_SIZE
from tests.owners.places import find_markers, hold_everything, owners_of
from tests.owners.planted import marker

HUGE = 512 * PAGE_SIZE


def process(name, **details):
    return {"kind": "process", "process": name, "path": None, "allocated": True, **details}


def file(path, offset, kind="file", **details):
    return {"kind": kind, "path": path, "offset": offset, "detail": None, **details}


def socket(detail):
    return {"kind": "socket", "process": "sockets", "detail": detail, "allocated": True}


EXPECTED = {
    "heap": process("private_memory", path="[heap]"),
    "stack": process("private_memory", path="[stack]"),
    "anonymous": process("private_memory"),
    "prot-none": process("private_memory"),
    "private-copy": process("private_memory", path="/disk/private", offset=2 * PAGE_SIZE + 8),
    "huge": process("huge_memory"),
    "huge-prot-none": process("huge_memory"),
    "hugetlb": process("huge_memory", path="/anon_hugepage"),
    "hugetlb-shared": file("/anon_hugepage", HUGE + 9 * PAGE_SIZE, "shm"),
    "hugetlb-freed": {"kind": "free", "allocated": False},
    "forked": process("forked_memory"),
    "after-fork": process("forked_memory"),
    "merged": process("merged_memory", detail="merged by KSM"),
    "file-closed": file("/disk/a folder/closed", 3 * PAGE_SIZE + 18),
    "file-open": file("/disk/open", 9 * PAGE_SIZE + 18, process="files"),
    "file-deleted": file("/disk/deleted", 18, detail="deleted"),
    "file-mapped": file("/disk/mapped", 2 * PAGE_SIZE + 5),
    "tmpfs": file("/dev/shm/closed", PAGE_SIZE + 18, "shm"),
    "memfd": file("/memfd:vault", 18, "shm"),
    "shared-anonymous": file("/dev/zero", PAGE_SIZE, "shm"),
    "system-v": file("/SYSV00001234", PAGE_SIZE, "shm"),
    "pipe": {"kind": "pipe", "allocated": True},
    "pipe-drained": {"kind": "pipe", "allocated": False},
    "tcp": socket("127.0.0.1:7000 <-> 127.0.0.1:7001"),
    "tcp-unaccepted": socket("127.0.0.1:7000 <-> 127.0.0.1:7002"),
    "tcp6": socket("[::1]:7003 <-> [::1]:7004"),
    "udp": socket("127.0.0.1:7005"),
    "udp-large": socket("127.0.0.1:7005"),
    "unix": socket("/disk/socket"),
    "unix-unaccepted": socket("/disk/socket"),
    "unix-large": socket("unnamed"),
    "tty": {"kind": "tty", "path": "/dev/pts/0"},
    "graphics": {"kind": "graphics", "process": "graphics"},
    "slab": {"kind": "slab", "allocated": True, "detail": None},
    "slab-freed": {"kind": "slab", "allocated": False, "detail": None},
    "kernel-stack": {"kind": "kernel-stack", "process": "kernel_stack"},
    "vmalloc": {"kind": "vmalloc", "detail": "as /proc/vmallocinfo has it"},
    "kernel-image": {"kind": "kernel-image"},
    "freed": {"kind": "free", "allocated": False, "pids": ()},
}
# These kernels list no data symbols, so some structures are out of reach. They must say so.
UNKNOWN = {
    ("5.10-arm64", "hugetlb-freed"),
    ("6.1-arm64", "hugetlb-freed"),
    ("6.1-arm64", "graphics"),
}


@pytest.fixture(scope="module")
def finder(kernel):
    return PhysicalOwners(kernel)


@pytest.fixture(scope="module")
def markers(kernel):
    return find_markers(kernel.memory.source)


@pytest.mark.parametrize("name", EXPECTED)
def test_marker_has_its_owner(planted, finder, markers, name):
    truth = dict(planted.truth.get(name, {}))
    copies = markers[name]
    if "address" in truth:
        copies = [truth.pop("address")]
        assert copies[0] in markers[name]
        # Such as the twin that KSM freed.
        others = owners_of(finder, list(set(markers[name]) - set(copies)))
        assert all(owner.kind == "free" for owner in others)
    if "pids" in truth:
        truth["pids"] = tuple(truth["pids"])
    expected = {"kind": "unknown"} if (planted.machine, name) in UNKNOWN else EXPECTED[name] | truth
    for owner in owners_of(finder, copies):
        assert {key: getattr(owner, key) for key in expected} == expected
    assert finder.notes == []


def test_freed_markers_lie_both_in_buddy_blocks_and_on_cpu_lists(kernel, finder, markers):
    pages = finder._array.describe(np.array(markers["freed"]) // PAGE_SIZE)
    assert len(pages) > 16_000
    assert 0 < np.count_nonzero(pages.buddy) < len(pages)


def test_socket_data_in_a_slab_names_the_cache_too(planted, finder, markers):
    (owner,) = owners_of(finder, markers["udp"])
    assert owner.kind == "socket"
    assert owner.cache in planted.truth["slabs"]


def test_kernel_image_names_the_symbol(planted, finder, markers):
    details = [owner.detail or "" for owner in owners_of(finder, markers["kernel-image"])]
    has_data_symbols = planted.machine not in ("5.10-arm64", "6.1-arm64")
    assert any(each.startswith("init_uts_ns+") for each in details) == has_data_symbols


def test_holes_lie_where_slabinfo_leaves_no_room_for_an_object(planted, finder, markers):
    seen = Counter()
    for address, owner in zip(
        markers["residue"], owners_of(finder, markers["residue"]), strict=True
    ):
        if owner.kind == "slab":
            size, objects, pages = planted.truth["slabs"][owner.cache]
            past_the_last = address % (pages * PAGE_SIZE) >= size * objects
            if past_the_last:
                assert (owner.detail, owner.allocated) == ("hole", False)
            elif owner.detail == "hole":
                assert address % (pages * PAGE_SIZE) % size >= size - 64
            seen[past_the_last] += 1
    assert seen[True] and seen[False]


@pytest.mark.parametrize(
    ("name", "kinds"), [("page-tables", {"page-table"}), ("reserved", {"reserved", "kernel-image"})]
)
def test_agrees_with_kpageflags(planted, finder, name, kinds):
    owners = owners_of(finder, planted.truth[name]["pages"])
    assert len(owners) > 20
    assert {owner.kind for owner in owners} == kinds


@pytest.mark.parametrize("name", ["split", "split-file"])
def test_neighbours_follow_the_process_or_the_file(planted, finder, name):
    page, following = planted.truth[name]["address"] & -PAGE_SIZE, planted.truth[name]["next_page"]
    assert following != page + PAGE_SIZE
    assert finder.neighbours(page, 1) == [following]
    assert finder.neighbours(following, -1) == [page]


def test_a_freed_page_has_no_neighbours(finder, markers):
    assert finder.neighbours(markers["freed"][0] & -PAGE_SIZE, 1) == []


def test_holdings_of_all_memory_agree_with_single_addresses(kernel, finder, markers):
    holdings = hold_everything(finder, kernel.memory.source)
    assert (holdings.starts < holdings.ends).all()
    assert (holdings.ends[:-1] <= holdings.starts[1:]).all()
    addresses = [each[0] for each in markers.values()]
    for address, owner in zip(addresses, owners_of(finder, addresses), strict=True):
        assert holdings.owner_at(address) == owner
        if owner.kind != "unknown":
            stretch = np.searchsorted(holdings.ends, address, "right")
            assert holdings.owners[holdings.rows[stretch]].label == owner.label
    assert finder.notes == []


def test_nothing_is_held_beyond_the_end_of_memory(finder):
    assert {owner.kind for owner in owners_of(finder, [1 << 45, 1 << 52, 1 << 60])} == {"unknown"}


def test_scan_names_the_owners_of_secrets(memaudit, planted, finder, markers, tmp_path):
    names = ["heap", "file-deleted", "tcp", "split", "split-file"]
    (tmp_path / "secrets").write_bytes(b"\n".join(map(marker, names)))
    done = memaudit("scan", planted.image, "--secrets", tmp_path / "secrets", "--json")
    assert done.returncode == 1, done.stderr
    result = json.loads(done.stdout)
    assert result["origin"]["kernel"] == planted.release
    for number, name in enumerate(names, 1):
        (address,) = markers.get(name) or [planted.truth[name]["address"]]
        (owner,) = owners_of(finder, [address])
        whole = [f for f in result["findings"] if f["needle"] == f"secret-{number}" and f["whole"]]
        assert [(f["address"], f["owner"]) for f in whole] == [
            (address, json.loads(msgspec.json.encode(owner)))
        ]
