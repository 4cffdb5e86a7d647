import json

import msgspec
import pytest

from memaudit.lab.demo import Observation, describe
from memaudit.render.terminal import percent, show

PLAN = '[[seed]]\nchannel = "ram"\nsize = "8MiB"\n'


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["no-such-plan"], "there is no plan"),
        (["lifetime", "--kernel", "2.6"], "give one of 5.10, 6.1"),
        (["lifetime", "--kernel", "plan.toml"], "is not an x86 kernel"),
        (["lifetime", "--memory", "512"], "--memory must be"),
        (["lifetime", "-o", "."], "is in use"),
    ],
)
def test_bad_input_is_refused_before_any_boot(memaudit, tmp_path, arguments, complaint):
    (tmp_path / "plan.toml").write_text(PLAN)
    done = memaudit("lab", "run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert complaint in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["plan.toml"]


@pytest.mark.guest
def test_run_brings_back_the_image_and_the_result(memaudit, tmp_path, memaudit_home):
    (tmp_path / "my plan.toml").write_text(PLAN)
    options = ["--via", "qemu", "--memory", "256MiB", "--output=-out, here", "--json"]
    done = memaudit("lab", "run", "my plan.toml", *options, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    [needle] = json.loads(done.stdout)["needles"]
    assert (needle["channel"], needle["seeded"]) == ("ram", 262144)
    assert needle["survived"] > 0.5
    folder = tmp_path / "-out, here"
    assert json.loads((folder / "memory.json").read_text())["needles"] == [needle]
    [again] = json.loads(memaudit("scan", "--json", folder / "memory.lime").stdout)["needles"]
    assert again["distinct"] == needle["distinct"]
    assert not memaudit_home.exists()


@pytest.mark.guest
def test_the_demo_tells_the_two_kernel_settings_apart(memaudit, capsys, tmp_path):
    done = memaudit("lab", "demo", "--json", "--html", tmp_path / "page.html")
    assert done.returncode == 0, done.stderr
    observations = msgspec.convert(json.loads(done.stdout)["observations"], list[Observation])
    ram = {
        (each.setting, each.rebooted): needle
        for each in observations
        for needle in each.result.needles
        if needle.channel == "ram"
    }
    assert ram["default", False].survived > 0.9
    assert ram["default", True].survived > 0.1
    assert ram["init_on_free=1", False].copies == ram["init_on_free=1", True].copies == 0
    assert [each.result.doubts for each in observations] == [[]] * 4
    assert len({each.result.origin.boot_id for each in observations}) == 4
    show(*describe(observations))
    assert percent(ram["default", False].survived) in capsys.readouterr().out
    assert ram["default", False].run in (tmp_path / "page.html").read_text()

    default, _, zeroing, _ = (each.result for each in observations)
    unowned = sum(owner.count for owner in default.owners if owner.kind == "unknown")
    assert unowned <= 0.01 * sum(needle.copies for needle in default.needles)
    assert any(needle.channel == "pulse" and needle.copies for needle in zeroing.needles)


@pytest.mark.guest
@pytest.mark.extended
@pytest.mark.parametrize(("plan", "survivor"), [("desktop", "ram"), ("session", "swap")])
def test_the_guest_gets_what_each_channel_of_a_plan_needs(memaudit, tmp_path, plan, survivor):
    done = memaudit("lab", "run", plan, "--memory", "1GiB", "--via=qemu", "-o", tmp_path, "--json")
    assert done.returncode == 1, done.stderr
    result = json.loads(done.stdout)
    assert result["doubts"] == []
    needles = {each["channel"]: each for each in result["needles"]}
    assert {"x11", "wayland", "pulse"} <= set(needles)
    assert needles[survivor]["survived"] > 0.5
