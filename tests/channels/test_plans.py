import json

import pytest

from memaudit import stamp
from memaudit.channels.catalogue import CHANNELS, MACHINE_CHANNELS
from memaudit.channels.plan import Step, expand, load_plan
from memaudit.errors import MemauditError


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("lifetime", {"ram", "tcp"}),
        ("stamps/swap.toml", {"swap"}),
        ("Session", {"vm", "x11", "pulse", "swap", "tcp"}),
        ("desktop", {"x11", "wayland", "pulse", "file", "heap"}),
    ],
)
def test_shipped_plans_load_from_any_folder(name, channels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert channels <= {step.channel for step in load_plan(name).seed}


def test_every_channel_has_a_number_in_the_stamp():
    assert set(CHANNELS) <= set(stamp.CHANNELS)


def test_all_stands_for_optional_steps_and_yields_to_a_named_one():
    steps = expand([Step("all", "1MiB", folder="/srv"), Step("ram", "2MiB")])
    assert sorted(step.channel for step in steps) == sorted(MACHINE_CHANNELS)
    assert [step for step in steps if not step.optional] == [Step("ram", "2MiB")]
    assert {step.channel for step in steps if step.folder} == {"file", "vm"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[seed]]\nchannel="ram"\n[[seed]]\nchannel="x12"', ["number 2", "'x12'", "x11", "pulse"]),
        ('[[seed]]\nchannel="ram"\nsise="1MiB"', ["'sise'", "size, crash, optional, folder"]),
        ('[[seeds]]\nchannel="ram"', ["'seeds'", "seed, description"]),
        ('[[seed]]\nchannel="ram"\nsize="lots"', ["'lots'", "size", "64MiB"]),
        ('[[seed]]\nchannel="ram"\nsize=31', ["size", "32 B"]),
        ('[[seed]]\nchannel="ram"\ncrash="yes"', ["crash", "bool"]),
        ('[[seed]]\nchannel="ram"\nfolder="/srv"', ["folder", "file and vm"]),
        ('[[seed]]\nsize="1MiB"', ["missing", "channel"]),
        ('[[seed]]\nchannel="ram"\n[[seed]]\nchannel="RAM"', ["ram", "twice"]),
        ('[seed]\nchannel="ram"', ["seed", "array"]),
        ("seed=[]", ["nothing to seed"]),
        ("[[seed]\n", ["line 1"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_choices(tmp_path, text, words):
    path = tmp_path / "plan.toml"
    path.write_text(text)
    with pytest.raises(MemauditError) as refusal:
        load_plan(str(path))
    for word in (str(path), *words):
        assert word in str(refusal.value)


def test_a_plan_as_windows_saves_it_is_seeded(memaudit, tmp_path):
    text = '[[seed]]\nchannel = "Pipe"\nsize = "1 kib"\n[[seed]]\nchannel="x11"\noptional=true\n'
    (tmp_path / "-my, plan").write_text(text, encoding="utf-8-sig", newline="\r\n")
    done = memaudit("seed", "--json", "--", "-my, plan", cwd=tmp_path)
    run = json.loads(done.stdout)
    assert [(each["channel"], each["stamps"]) for each in run["channels"]] == [("pipe", 32)]
    assert [each["channel"] for each in run["skipped"]] == ["x11"]
