"""Prints one result for a guest's images. A program of its own, to run on the guest's state."""

import sys
from contextlib import ExitStack
from pathlib import Path

import msgspec

from memaudit.audits.needles import Query
from memaudit.audits.scan import Audit
from memaudit.images.opening import open_image
from memaudit.result import Result
from memaudit.runs import all_runs


def examine(ram: Path, *swap: Path) -> Result:
    runs = all_runs()
    with ExitStack() as stack:
        sources = [stack.enter_context(open_image(path)) for path in (ram, *swap)]
        if swap:
            sources[0].outside.remove("swap")
        result = Audit(Query(runs=[run.run for run in runs])).run(sources)
    skipped = (each for run in runs for each in run.skipped)
    result.add_doubts(f"{each.channel} was not seeded: {each.reason}" for each in skipped)
    return result


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(examine(*map(Path, sys.argv[1:]))))
