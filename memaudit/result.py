"""The one document that every output renders. It holds no secret and no stamp."""

import socket
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

import msgspec

from memaudit import __version__
from memaudit.ranges import Gap, Range

Verdict = Literal["clean", "found", "inconclusive"]
NeedleKind = Literal["stamp", "secret", "rule"]
AddressSpace = Literal["physical", "virtual", "swap", "offset"]
OwnerKind = Literal[
    "free", "process", "file", "shm", "pipe", "socket", "tty", "graphics", "slab", "kernel-stack",
    "vmalloc", "kernel-image", "page-table", "reserved", "swap", "unknown",
]  # fmt: skip

FINDINGS_LIMIT = 10_000


def decide(found: bool, doubts: list[str]) -> Verdict:
    if found:
        return "found"
    return "inconclusive" if doubts else "clean"


class Owner(msgspec.Struct, kw_only=True, frozen=True):
    """Who holds one address."""

    kind: OwnerKind
    label: str
    """Plain words, the same for every address that belongs in one row of the owners table."""
    pids: tuple[int, ...] = ()
    process: str | None = None
    virtual_address: int | None = None
    path: str | None = None
    offset: int | None = None
    """Within `path`."""
    cache: str | None = None
    allocated: bool | None = None
    """False for a freed page, object or chunk, a slab hole, or dead stack."""
    detail: str | None = None
    """Socket endpoints, a kernel symbol, a vmalloc caller, or "hole"."""


UNKNOWN_OWNER = Owner(kind="unknown", label="unknown")
FREED_OWNER = Owner(kind="free", label="freed pages, not yet reused", allocated=False)

_PROCESS_PLACES = {
    (None, None): "anonymous memory",
    (None, False): "memory given back unwiped",
    ("[heap]", None): "heap",
    ("[heap]", True): "heap",
    ("[heap]", False): "freed heap",
    ("[stack]", None): "stack",
    ("[stack]", True): "stack",
    ("[stack]", False): "dead stack",
}


def process_owner(
    name: str, pid: int, address: int, path: str | None, allocated: bool | None = None
) -> Owner:
    """For memory that is read by its virtual addresses."""
    return Owner(
        kind="process",
        label=f"{name} (pid {pid}) {_PROCESS_PLACES.get((path, allocated), path)}",
        pids=(pid,),
        process=name,
        virtual_address=address,
        path=path,
        allocated=allocated,
    )


class Tracer(msgspec.Struct, array_like=True):
    """One of a fixed sample of stamps that the history follows from scan to scan."""

    serial: int
    address: int
    owner: str


class Needle(msgspec.Struct, kw_only=True):
    """Something that was looked for, and how much of it there is."""

    name: str
    kind: NeedleKind
    copies: int = 0
    fragments: int = 0
    run: str | None = None
    channel: str | None = None
    seeded: int | None = None
    seeded_at: datetime | None = None
    distinct: int | None = None
    survived: float | None = None
    """`distinct` as a share of `seeded`."""
    recovered: int | None = None
    bit_error_rate: float | None = None
    tracers: list[Tracer] = []

    @property
    def traces(self) -> int:
        return max(self.copies + self.fragments, self.recovered or 0)

    @property
    def found(self) -> bool:
        return self.traces > 0


class OwnerTotal(msgspec.Struct, kw_only=True):
    needle: str
    kind: OwnerKind
    label: str
    count: int
    process: str | None = None
    allocated: bool | None = None


class Finding(msgspec.Struct, kw_only=True):
    needle: str
    address: int
    count: int
    size: int
    """Bytes from `address` to the end of the last occurrence."""
    form: str
    whole: bool
    owner: Owner
    preexisting: bool = False
    """It was there before the audited command started."""
    revealed: str | None = None
    """A hex view of the bytes around it, only under --reveal."""


class Coverage(msgspec.Struct, kw_only=True):
    scope: str
    """What the verdict is about, in plain words."""
    outside: list[str] = []
    """What it says nothing about."""
    address_space: AddressSpace = "physical"
    scanned_bytes: int = 0
    ranges: list[Range] = []
    gaps: list[Gap] = []


class Origin(msgspec.Struct, kw_only=True):
    """Where and when the memory was read."""

    name: str
    """An image's path, or what a live collector read."""
    format: str
    """An image format or a collector."""
    captured_at: datetime | None = None
    host: str | None = None
    boot_id: str | None = None
    kernel: str | None = None
    footprint_bytes: int | None = None
    """Memory that a live collector itself took."""


class Density(msgspec.Struct, array_like=True):
    """How many occurrences lie in one cell of the memory map."""

    address: int
    count: int


class MemoryMap(msgspec.Struct):
    cell_size: int
    cells: list[Density]


class Command(msgspec.Struct, kw_only=True):
    """The program that `verify` ran. Its arguments may be secret, so they are not kept."""

    program: str
    exit_status: int | None
    """128 plus the number if a signal ended it. None if it was still running."""


class Result(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    verdict: Verdict
    doubts: list[str] = []
    """Why finding nothing would prove nothing. Any doubt rules out `clean`."""
    notes: list[str] = []
    """What does not affect the verdict, such as why owners are unknown."""
    version: str = __version__
    host: str = msgspec.field(default_factory=socket.gethostname)
    scanned_at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    seconds: float = 0.0
    origin: Origin
    command: Command | None = None
    coverage: Coverage
    needles: list[Needle] = []
    owners: list[OwnerTotal] = []
    memory_map: MemoryMap | None = None
    truncated: bool = False
    findings: list[Finding] = []

    def add_doubts(self, doubts: Iterable[str]) -> None:
        self.doubts += doubts
        self.verdict = decide(self.verdict == "found", self.doubts)
