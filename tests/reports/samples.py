"""Made-up results with known answers, for the tests and the benchmark."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

from memaudit.ranges import Gap, Range
from memaudit.result import (
    Coverage,
    Density,
    Finding,
    MemoryMap,
    Needle,
    Origin,
    Owner,
    OwnerTotal,
    Result,
    Tracer,
    decide,
)
from memaudit.units import GIB, MIB

START = datetime(2026, 3, 1, 4, tzinfo=UTC)
RUN = "5f3a9c01"
SEEDED = 1 << 21
FREE = Owner(kind="free", label="freed pages, not yet reused")
HOSTILE_NAMES = (
    "<script>document.title='owned'</script>",
    '"><img src=x onerror=alert(1)>',
    "=cmd()",
    "[bold]loud[/bold]",
    "\x1b[31mred\x07",
    "two\nlines",
    "{{ 7 * 7 }}\\ `x` \ufffe",
)


def process(name, pid=300):
    return Owner(kind="process", label=f"{name} (pid {pid}) heap", pids=(pid,), process=name)


def scan(day=0, held=(), *, host="alpha", boot="first", doubts=(), tracers=(), start=START):
    """`held` has a needle's name, an owner and a count for each finding.

    A name with a slash is a stamp's: run/channel.
    """
    totals, owners = Counter(), Counter()
    for name, owner, count in held:
        totals[name] += count
        owners[name, owner] += count
    findings = [
        Finding(needle=name, address=index * MIB, count=count, size=32 * count, form="plain",
                whole=True, owner=owner)
        for index, (name, owner, count) in enumerate(held)
        if count
    ]  # fmt: skip
    cells = Counter()
    for finding in findings:
        cells[finding.address // (16 * MIB) % 192 * 16 * MIB] += finding.count
    moment = start + timedelta(days=day)
    return Result(
        verdict=decide(bool(findings), list(doubts)),
        doubts=list(doubts),
        host=host,
        scanned_at=moment,
        seconds=19.5,
        origin=Origin(name="/proc/kcore", format="kcore", captured_at=moment, boot_id=boot),
        coverage=Coverage(
            scope="this machine's RAM",
            outside=["files on disk"],
            scanned_bytes=7 * GIB,
            ranges=[Range(4096, 3 * GIB), Range(4 * GIB, 8 * GIB)],
            gaps=[Gap(5 * GIB, 5 * GIB + 64 * MIB, doubt) for doubt in doubts],
        ),
        needles=[_needle(name, count, tracers, start) for name, count in totals.items()],
        owners=[
            OwnerTotal(needle=name, kind=by.kind, label=by.label, count=count, process=by.process)
            for (name, by), count in owners.most_common()
            if count
        ],
        memory_map=MemoryMap(16 * MIB, [Density(*cell) for cell in sorted(cells.items())]),
        findings=findings,
    )


def _needle(name, count, tracers, seeded_at):
    run, _, channel = name.partition("/")
    if not channel:
        return Needle(name=name, kind="rule", copies=count)
    return Needle(
        name=name, kind="stamp", run=run, channel=channel, copies=count, distinct=count,
        seeded=SEEDED, seeded_at=seeded_at, survived=count / SEEDED,
        tracers=[Tracer(*each) for each in tracers] if count else [],
    )  # fmt: skip


def series(counts, **options):
    """A scan a day of one run's freed RAM."""
    return [scan(day, [(f"{RUN}/ram", FREE, n)], **options) for day, n in enumerate(counts)]


def busy_scan(day, *, runs, host="alpha", owners=60, findings=300, start=START):
    """A server with two channels a run, seeded weekly, that reboots every 90 days."""
    chance = random.Random(f"{host} {day}")
    kinds = "slab", "socket", "file", "shm"
    pool = [FREE, *(process(f"worker-{number}", 400 + number) for number in range(owners // 2))]
    pool += [
        Owner(kind=kinds[n % 4], label=f"{kinds[n % 4]} cache-{n}") for n in range(owners // 2)
    ]
    held, ages = [("ssh_private_key", process("sshd"), 2)], {}
    for week in range(runs):
        for channel, half_life in (("ram", 2.5), ("tcp", 6)):
            name = f"{0x1A2B3C4D * (week + 1) % 2**32:08x}/{channel}"
            ages[name] = day - 7 * week
            alive = 7 * week // 90 == day // 90
            left = int(alive * SEEDED * 0.5 ** (ages[name] / half_life) * chance.uniform(0.8, 1))
            pieces = max(1, min(left, findings // (2 * min(runs, 8))))
            held += [(name, chance.choice([FREE, chance.choice(pool)]), left // pieces)
                     for _ in range(pieces)]  # fmt: skip
    placed = random.Random(host)
    tracers = [
        (placed.randrange(SEEDED), placed.randrange(8 * GIB), placed.choice(pool).label)
        for _ in range(256)
    ]
    result = scan(day, held, host=host, boot=f"boot-{day // 90}", tracers=tracers, start=start)
    for needle in result.needles:
        if needle.run:
            needle.seeded_at = start + timedelta(days=day - ages[needle.name])
    return result
