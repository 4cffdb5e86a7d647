"""What a study is, and the running of one: a guest for each setting and repeat."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from memaudit.errors import MemauditError
from memaudit.files import exclusive, read_record, write_atomically
from memaudit.lab.audit import check_output_folder
from memaudit.lab.cache import log
from memaudit.lab.kernels import find_kernel
from memaudit.lab.spec import GuestSpec
from memaudit.render.saving import save
from memaudit.render.study import Findings, Measurement, Trial
from memaudit.render.study_page import render_study

Rows = dict[str, Measurement]


class Conditions(msgspec.Struct, kw_only=True):
    """What all trials in a folder have in common."""

    study: str
    kernel: str
    accel: Literal["tcg", "kvm"]
    rows: list[str]
    duration: float

    @property
    def spec(self) -> GuestSpec:
        return GuestSpec(kernel=self.kernel, accel=self.accel)


@dataclass(frozen=True, kw_only=True)
class Study:
    question: str
    unit: str
    settings: Sequence[str]
    measure: Callable[[str, Conditions], Rows]
    rows: Sequence[str] = ()
    """Those that can be asked for one by one."""
    judge: Callable[[Findings], bool | None] = lambda _: None
    conclude: Callable[[Findings], Iterable[str]] = lambda _: ()


class _Progress(msgspec.Struct, kw_only=True):
    schema: Literal[1] = 1
    conditions: Conditions
    trials: list[Trial] = []


def run_study(
    study: Study, conditions: Conditions, settings: Sequence[str], repeats: int, folder: Path
) -> Findings:
    """Trials that `folder` already holds are not run again."""
    _check_names("setting", settings, study.settings)
    _check_names("row", conditions.rows, study.rows)
    record = folder / "trials.json"
    if not record.exists():
        check_output_folder(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with exclusive(folder, f"a study is running in {folder}: wait for it to end"):
        trials = _run_trials(study, _resume(record, conditions), settings, repeats, record)
    if not trials:
        raise MemauditError("those settings have none of those rows: choose others")
    findings = Findings(
        study=conditions.study,
        question=study.question,
        unit=study.unit,
        accel=conditions.accel,
        trials=sorted(trials, key=lambda trial: study.settings.index(trial.setting)),
    )
    findings.conclusions = list(study.conclude(findings))
    findings.passed = study.judge(findings)
    write_atomically(folder / "study.json", msgspec.json.format(msgspec.json.encode(findings)))
    save(folder / "study.html", render_study(findings))
    return findings


def _run_trials(
    study: Study, progress: _Progress, settings: Sequence[str], repeats: int, record: Path
) -> list[Trial]:
    conditions = progress.conditions
    done = {(trial.setting, trial.repeat) for trial in progress.trials}
    wanted = [(s, r + 1) for r in range(repeats) for s in dict.fromkeys(settings or study.settings)]
    for number, (setting, repeat) in enumerate(wanted, start=1):
        if (setting, repeat) in done:
            continue
        log.info("Trial %d of %d: %s", number, len(wanted), setting)
        release = find_kernel(conditions.kernel).release
        if rows := study.measure(setting, conditions):
            progress.trials.append(Trial(setting, repeat, release, rows))
            write_atomically(record, msgspec.json.encode(progress))
    return progress.trials


def _check_names(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            choice = f"use {', '.join(known)}" if known else "leave the option out"
            raise MemauditError(f"this study has no {kind} {name!r}: {choice}")


def _resume(record: Path, conditions: Conditions) -> _Progress:
    if not record.exists():
        return _Progress(conditions=conditions)
    progress = read_record(record, _Progress)
    if progress.conditions != conditions:
        raise MemauditError(
            f"{record.parent} holds a study with other options: name another folder with --output"
        )
    return progress
