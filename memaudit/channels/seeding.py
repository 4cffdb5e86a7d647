"""Run the steps of a plan, and keep the record."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from memaudit.channels.catalogue import MACHINE_CHANNELS
from memaudit.channels.client import Client
from memaudit.channels.job import Job
from memaudit.channels.plan import Step, expand
from memaudit.errors import MemauditError, UnavailableError
from memaudit.runs import Run, Seeding, Skipped
from memaudit.stamp import Series


class Held(NamedTuple):
    run: Run
    pids: dict[str, int]
    """The process that seeded each channel."""


def probe_channels() -> dict[str, str | None]:
    """For each channel that `all` stands for, why it cannot work here, or None if it can."""
    return {name: _obstacle(Step(name)) for name in MACHINE_CHANNELS}


def seed(steps: Sequence[Step], plan: str | None = None) -> Run:
    with seed_and_hold(steps, plan) as held:
        return held.run


@contextmanager
def seed_and_hold(steps: Sequence[Step], plan: str | None = None) -> Iterator[Held]:
    """Every application lives until the block ends, so none reuses the memory of another."""
    run = Run.begin(plan)
    with ExitStack() as stack:
        ready = []
        for step in expand(steps):
            with _attempt(run, step):
                ready.append((step, stack.enter_context(_client(run.run, step))))
        seeded = []
        for step, client in ready:
            with _attempt(run, step):
                _deliver(run, step, client)
                seeded.append((step, client))
        if not seeded:
            reasons = "; ".join(f"{each.channel}: {each.reason}" for each in run.skipped)
            raise UnavailableError(f"no channel works here ({reasons})")
        run.save()
        yield Held(run, {step.channel: client.pid for step, client in seeded})
        for step, client in seeded:
            with _attempt(run, step):
                client.end(crash=step.crash)


def _client(run_id: str, step: Step) -> Client:
    folder = None if step.folder is None else Path(step.folder)
    return Client(Job(Series(run_id, step.channel), step.stamps, folder))


def _obstacle(step: Step) -> str | None:
    try:
        with _client("00000000", step) as client:
            client.end()
    except MemauditError as error:
        return str(error)
    return None


def _deliver(run: Run, step: Step, client: Client) -> None:
    # Saved before the stamps exist, so that a failure leaves none without a record.
    seeding = Seeding(channel=step.channel, stamps=step.stamps)
    run.channels.append(seeding)
    run.save()
    try:
        seeding.proof = client.seed()
    except UnavailableError:
        run.channels.pop()
        if run.channels:
            run.save()
        else:
            run.forget()
        raise


@contextmanager
def _attempt(run: Run, step: Step) -> Iterator[None]:
    try:
        yield
    except MemauditError as error:
        if not (step.optional and isinstance(error, UnavailableError)):
            record = f" (run {run.run} records what was seeded)" if run.channels else ""
            raise type(error)(f"cannot seed {step.channel}: {error}{record}") from None
        run.skipped.append(Skipped(step.channel, str(error)))
