from datetime import timedelta

import pytest

from memaudit.audits.daily import upkeep
from memaudit.audits.daily.settings import Settings
from memaudit.errors import MemauditError
from memaudit.images.opening import open_image


def plan_file(folder, channel):
    (folder / "plan.toml").write_text(f'[[seed]]\nchannel = "{channel}"\nsize = "4KiB"')
    return str(folder / "plan.toml")


@pytest.mark.slow
def test_a_plan_is_seeded_once_and_again_when_it_is_due(tmp_path):
    plan = plan_file(tmp_path, "pipe")
    weekly = Settings(seed=plan, seed_every="7d")
    first = upkeep.seed_if_due(weekly)
    assert upkeep.seed_if_due(weekly) is None
    first.seeded_at -= timedelta(days=7, minutes=-20)
    first.save()
    assert upkeep.seed_if_due(Settings(seed=plan)) is None
    assert upkeep.seed_if_due(weekly).run != first.run


def test_a_job_never_seeds_its_own_mail(tmp_path):
    with pytest.raises(MemauditError, match="seeds stdout"):
        upkeep.unattended_plan(plan_file(tmp_path, "stdout"))


def test_only_the_last_images_are_kept(tmp_path, memaudit_home, monkeypatch):
    (tmp_path / "memory.raw").write_bytes(b"memory" * 4096)
    monkeypatch.setattr(upkeep, "open_collector", lambda _: open_image(tmp_path / "memory.raw"))
    folder = memaudit_home / "images"
    folder.mkdir(parents=True)
    older, newer = "daily-20200101T000000Z.lime", "daily-20200102T000000Z.lime"
    for name in (older, f"{older}.sidecar.json", newer, "mine.lime"):
        (folder / name).touch()
    upkeep.keep_image(Settings(keep_images=2))
    kept, image, sidecar, mine = sorted(each.name for each in folder.iterdir())
    assert (kept, sidecar, mine) == (newer, f"{image}.sidecar.json", "mine.lime")
    assert b"memory" * 4096 in (folder / image).read_bytes()
