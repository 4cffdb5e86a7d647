"""Start a trial, carry a series on after a boot, or call it off."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from memaudit import stamp, state
from memaudit.audits.retention import checking, events, planting, reservation, units
from memaudit.audits.retention.events import Step
from memaudit.audits.retention.hardware import describe_boot, describe_hardware
from memaudit.audits.retention.pages import STAMPS_PER_PAGE, Frames
from memaudit.errors import MemauditError
from memaudit.files import exclusive
from memaudit.history.trials import Trial, load_trials
from memaudit.linux.access import lockdown, require_root
from memaudit.linux.boot_options import kernel_command_line
from memaudit.progress import Progress, silent
from memaudit.ranges import PAGE_SIZE, Range, subtract, total_size
from memaudit.runs import Run, Seeding
from memaudit.units import format_size

STOP_OPTION = "memaudit.stop"
_MOST_TRIALS = 100


@dataclass
class Plan:
    steps: Sequence[Step]
    """Empty if the user will see to the event."""
    size: int | None
    ranges: list[Range] = field(default_factory=list)
    """Reserved memory to fill. Empty: free RAM."""
    automatic: bool = True
    """Whether the next boot checks by itself."""
    warnings: list[str] = field(default_factory=list)
    advice: str | None = None


def make_plan(steps: Sequence[Step], size: int | None) -> Plan:
    """Changes nothing."""
    if len(steps) > _MOST_TRIALS:
        raise MemauditError(f"a series has at most {_MOST_TRIALS} trials: shorten it")
    if size is not None and size < PAGE_SIZE:
        raise MemauditError("--size must be at least 4KiB")
    require_root("CAP_SYS_RAWIO")
    waiting = _unchecked()
    if waiting and waiting.boot.boot_id != state.boot_id():
        raise MemauditError(
            f"this would overwrite trial {waiting.run}, which is not checked yet: run "
            "`memaudit retention check`, or `cancel`"
        )
    plan = Plan(steps, size)
    _choose_memory(plan)
    if obstacle := units.obstacle():
        if len(steps) > 1:
            raise MemauditError(f"a series must carry on by itself, but {obstacle}")
        plan.automatic = False
        plan.warnings.append(f"The next boot will not check by itself: {obstacle}.")
    return plan


def _choose_memory(plan: Plan) -> None:
    requested, usable = reservation.requested(), reservation.usable()
    if unsafe := total_size(subtract(requested, usable)):
        plan.warnings.append(
            f"{format_size(unsafe)} of what memmap= reserves is not plain, unused RAM, and is left "
            "alone."
        )
    if level := lockdown():
        plan.warnings.append(f"Lockdown ({level}) forbids /dev/mem, and so any reserved range.")
    elif not Path("/dev/mem").exists():
        plan.warnings.append("This kernel has no /dev/mem, which a reserved range needs.")
    elif usable:
        plan.ranges = _first(usable, plan.size) if plan.size else usable
        return
    elif suggestion := reservation.suggest():
        plan.advice = reservation.instructions(suggestion)
    plan.warnings.append("This tests free RAM, so the next boot will overwrite part of it.")
    if describe_boot().zeroes_free_pages:
        plan.warnings.append("This kernel erases freed memory, stamps included: expect no verdict.")


def _first(ranges: list[Range], size: int) -> list[Range]:
    kept: list[Range] = []
    for each in ranges:
        if room := size // PAGE_SIZE * PAGE_SIZE - total_size(kept):
            kept.append(Range(each.start, min(each.end, each.start + room)))
    return kept


@contextmanager
def armed(plan: Plan, progress: Progress = silent) -> Iterator[Trial]:
    """The trial is on disk when the block starts, and the event comes when it ends."""
    step = plan.steps[0] if plan.steps else None
    with _alone(), ExitStack() as undo, ExitStack() as held:
        _cancel()
        held.enter_context(events.prepared(step))
        undo.callback(units.remove)
        if plan.automatic:
            units.install_check()
        run, hardware, boot = Run.begin(), describe_hardware(), describe_boot()
        frames = _plant(stamp.Series(run.run, "retention"), plan, held, progress)
        trial = Trial(
            run=run.run,
            host=run.host,
            armed_at=datetime.now(UTC),
            method="reserved" if plan.ranges else "free",
            size=len(frames) * PAGE_SIZE,
            stamps=len(frames) * STAMPS_PER_PAGE,
            span=Range(int(frames[0]) * PAGE_SIZE, (int(frames[-1]) + 1) * PAGE_SIZE),
            hardware=hardware,
            boot=boot,
            event=step.event if step else None,
            restarted_itself=step is not None,
            off_seconds=step.off_seconds if step else None,
            pending=[each.off_seconds for each in plan.steps[1:]],
        )
        run.channels = [Seeding(channel="retention", stamps=trial.stamps, proof="read back")]
        run.save()
        checking.save_frames(trial, frames)
        trial.save()
        undo.callback(_cancel)
        yield trial
        if step:
            events.trigger(step)
        undo.pop_all()


def _plant(series: stamp.Series, plan: Plan, held: ExitStack, progress: Progress) -> Frames:
    if plan.ranges:
        return planting.plant_reserved(series, plan.ranges, progress)
    return held.enter_context(planting.plant_free(series, plan.size, progress))


def rest_of_series(trial: Trial) -> Plan | None:
    """Takes the rest from the trial, so that whatever happens next it is offered only once."""
    pending, trial.pending = trial.pending, []
    plan = Plan([Step.switched_off_for(each) for each in pending], trial.size)
    if pending:
        _choose_memory(plan)
    away = (checking.booted_at() - trial.armed_at).total_seconds()
    overdue = away > (trial.off_seconds or 0) + events.SHUTDOWN_SECONDS
    if overdue and trial.event == "soft-off":
        trial.notes.append(f"The machine came back only after {away:.0f} s: the alarm failed.")
        trial.off_seconds = None
    reasons = {
        "the machine came back late": overdue,
        f"{STOP_OPTION} was given": STOP_OPTION in kernel_command_line().split(),
        "the range is no longer reserved": trial.method == "reserved" and not plan.ranges,
    }
    reason = next((words for words, applies in reasons.items() if applies), None)
    if pending and reason:
        trial.notes.append(f"The series ended here: {reason}.")
    trial.save()
    return plan if pending and not reason else None


def cancel() -> Trial | None:
    """Remove the units, and forget the trial that waits for its check, if there is one."""
    with _alone():
        return _cancel()


def _alone() -> AbstractContextManager[None]:
    """Two trials would overwrite each other's stamps and unit."""
    complaint = "another `memaudit retention` is arming a trial: wait for it to end"
    return exclusive(state.private_folder("retention"), complaint)


def _cancel() -> Trial | None:
    units.remove()
    if trial := _unchecked():
        trial.path().unlink()
        trial.path(".pages").unlink(missing_ok=True)
    return trial


def _unchecked() -> Trial | None:
    return next((each for each in load_trials()[-1:] if not each.measurement), None)
