"""Run the steps of a plan, and keep the record."""

from collections.abc import Sequence
from contextlib import ExitStack

from memaudit.channels.job import Job
from memaudit.channels.plan import Step, load_channel
from memaudit.errors import MemauditError, UnavailableError
from memaudit.runs import Run, Seeding
from memaudit.stamp import Series


def seed(steps: Sequence[Step], plan: str | None = None) -> Run:
    names = [step.channel for step in steps]
    if not names or len(set(names)) < len(names):
        raise MemauditError("name at least one channel, and each only once")
    run = Run.begin(plan)
    with ExitStack() as until_exit:
        for step in steps:
            # Saved before the stamps exist, so that a crash leaves none without a record.
            seeding = Seeding(channel=step.channel, stamps=step.stamps)
            run.channels.append(seeding)
            run.save()
            job = Job(Series(run.run, step.channel), step.stamps, until_exit)
            try:
                seeding.proof = load_channel(step.channel).seed(job)
            except UnavailableError as error:
                if len(run.channels) == 1:
                    run.forget()
                raise UnavailableError(f"cannot seed {step.channel}: {error}") from None
        run.save()
    return run
