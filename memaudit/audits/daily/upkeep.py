"""What the daily job does besides scanning: seed again, and keep the last few images."""

from datetime import UTC, datetime

from memaudit import runs, state
from memaudit.audits.daily.gentle import rate_limiter
from memaudit.audits.daily.settings import Settings
from memaudit.capture.collectors import open_collector
from memaudit.capture.writer import write_image
from memaudit.channels.plan import Plan, load_plan
from memaudit.channels.seeding import seed
from memaudit.errors import MemauditError
from memaudit.images.sidecar import Sidecar
from memaudit.units import parse_size

# Jobs start at slightly different times, and a few minutes early must not cost a whole round.
_NEARLY = 0.95


def unattended_plan(name: str) -> Plan:
    plan = load_plan(name)
    if any(step.channel == "stdout" for step in plan.seed):
        raise MemauditError(f"{name} seeds stdout, which a scheduled job mails: drop that channel")
    return plan


def seed_if_due(settings: Settings) -> runs.Run | None:
    if not settings.seed:
        return None
    interval = settings.seconds("seed_every")
    if earlier := [run for run in runs.all_runs() if run.plan == settings.seed]:
        age = (datetime.now(UTC) - earlier[-1].seeded_at).total_seconds()
        if interval is None or age < interval * _NEARLY:
            return None
    return seed(unattended_plan(settings.seed).seed, settings.seed)


def keep_image(settings: Settings) -> None:
    """Old images go only once the new one is whole."""
    if not settings.keep_images:
        return
    folder = state.private_folder("images")
    path = folder / f"daily-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.lime"
    with open_collector(settings.via) as source:
        write_image(source, path, progress=rate_limiter(parse_size(settings.rate_limit)))
    older = sorted((each for each in folder.glob("daily-*Z.lime") if each != path), reverse=True)
    for image in older[settings.keep_images - 1 :]:
        image.unlink()
        Sidecar.path_for(image).unlink(missing_ok=True)
