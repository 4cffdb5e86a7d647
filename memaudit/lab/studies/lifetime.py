"""Stamps against time under a workload, after Chow et al., "Shredding Your Garbage"."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from memaudit.lab.audit import boot
from memaudit.lab.guest import Guest
from memaudit.lab.studies.counting import SLAB_HOLES, left_of, scan_ram, seed
from memaudit.lab.studies.study import Conditions, Rows, Study
from memaudit.render.study import Findings, Measurement
from memaudit.runs import Run

_SETTINGS = {
    "defaults": "",
    # Pages are then handed out uncleared, as in the kernels of 2005.
    "no-init_on_alloc": "init_on_alloc=0",
    "init_on_free": "init_on_free=1",
}
_MOMENTS = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
# Short-lived programs, small files that stay, and a cache that grows.
_WORKLOAD = """
for round in $(seq 1000000); do
    mkdir $round
    for file in $(seq 50); do echo $file >$round/$file; done
    head -c 2M /dev/zero >$round/large
    seq 20000 | sort -r | gzip -1 >$round/sorted.gz
    rm -rf $((round - 1000))
    sleep 0.5
done
"""


def _measure(setting: str, conditions: Conditions) -> Rows:
    rows = {}
    with boot(replace(conditions.spec, append=_SETTINGS[setting])) as guest:
        run = seed(guest, "lifetime")
        worked = 0.0
        for moment in sorted({round(share * conditions.duration) for share in _MOMENTS}):
            if moment:
                if not worked:
                    workload = guest.spawn(_WORKLOAD)
                guest.qmp("cont")
                time.sleep(moment - worked)
                # The guest's time stands still while it is counted.
                guest.qmp("stop")
            rows[f"{moment} s"], worked = _count(guest, run), moment
        guest.qmp("cont")
        if worked:
            guest.output(f"kill -0 {workload.pid}")
    return rows


def _count(guest: Guest, run: Run) -> Measurement:
    result = scan_ram(guest)
    parts = [left_of(result, run, each.channel) for each in run.channels]
    if unproven := [each for each in parts if each.value is None]:
        return unproven[0]
    owners = sum((Counter(each.owners) for each in parts), Counter[str]())
    seeded = sum(each.stamps for each in run.channels)
    return Measurement(sum(each.value or 0 for each in parts), seeded, dict(owners.most_common()))


def _last_holders(findings: Findings) -> Iterator[str]:
    for setting in findings.settings:
        if (last := findings.typical(findings.rows[-1], setting)) and last.value:
            owners = {SLAB_HOLES: 0} | last.owners
            held = ", ".join(f"{owner} {count:,}" for owner, count in owners.items())
            yield f"At the end, under {setting}: {held}."


STUDY = Study(
    question="How long do freed stamps last while the machine works, and where?",
    unit="Copies of stamps left in RAM, from 64 MiB that were freed and 4 MiB sent over TCP.",
    settings=tuple(_SETTINGS),
    measure=_measure,
    conclude=_last_holders,
)
