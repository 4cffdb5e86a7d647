"""Makes reports/example.html from a real guest: `python -m tests.reports.make_example`.

The guest is scanned from outside, which is quick and disturbs nothing.
"""

import os
import shutil
import tempfile
from pathlib import Path

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_collected
from memaudit.history.trim import trim
from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.progress import silent
from memaudit.render.html import write_page
from memaudit.runs import all_runs
from memaudit.state import data_folder
from memaudit.units import MIB

ROUNDS, REBOOT_BEFORE = 11, 9
SEED = """
printf '[[seed]]\\nchannel = "%s"\\nsize = "%s"\\n' tcp 16MiB ram 128MiB >plan.toml
memaudit seed plan.toml
cp -r /var/lib/memaudit/runs /shared
"""
WORKLOAD = "head -c 28M /dev/zero >>work"


def scan(guest):
    query = Query(expected_runs=[run.run for run in all_runs()], trace=True)
    result = scan_collected(query, "qemu", guest.qmp_socket, None, silent)
    boot_id = guest.output("cat /proc/sys/kernel/random/boot_id").strip()
    result.origin.name, result.origin.host, result.origin.boot_id = "QEMU guest", "lab", boot_id
    result.coverage.scope = "the guest's RAM"
    return result


def main():
    results = []
    with tempfile.TemporaryDirectory() as home, Guest(GuestSpec(memory=384 * MIB)) as guest:
        os.environ["MEMAUDIT_HOME"] = home
        guest.output(SEED)
        shutil.copytree(guest.shared / "runs", Path(home, "runs"))
        for number in range(ROUNDS):
            if number == REBOOT_BEFORE:
                guest.reset()
            results.append(scan(guest))
            guest.output(WORKLOAD)
    write_page([trim(each) for each in results], data_folder("reports") / "example.html")


if __name__ == "__main__":
    main()
