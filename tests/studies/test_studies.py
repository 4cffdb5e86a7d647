"""One small cell of each study, and the running of studies."""

import json

import pytest

from memaudit.errors import MemauditError
from memaudit.lab.studies import erasure
from memaudit.lab.studies.study import Conditions, Study, run_study
from memaudit.render.study import Findings, Measurement, Trial


@pytest.fixture
def study(memaudit, tmp_path):
    def run(name, options):
        done = memaudit(
            "lab", "study", name, "--repeats=1", "--json", "-o", tmp_path / name, *options.split()
        )
        assert done.returncode == 0, done.stderr
        findings = json.loads(done.stdout)
        assert findings["question"] in (tmp_path / name / "study.html").read_text()
        return findings, {trial["setting"]: trial["rows"] for trial in findings["trials"]}

    return run


@pytest.mark.guest
def test_remedies(study):
    _, cells = study("remedies", "--setting init_on_free --row ram --row cached-file")
    assert cells["init_on_free"]["ram"] == {"value": 0, "seeded": 1 << 20}
    assert cells["init_on_free"]["cached-file"]["owners"] == {"file": 1 << 17}


@pytest.mark.guest
def test_erasure(study):
    findings, cells = study("erasure", "--setting page_poison --row tmpfs")
    assert cells == {"page_poison": {"tmpfs": {"value": 0, "seeded": 1 << 20}}}
    assert findings["passed"] is True


@pytest.mark.guest
def test_lifetime(study, tmp_path):
    _, cells = study("lifetime", "--setting defaults --duration 1s")
    first, last = cells["defaults"].values()
    assert first["owners"]["free"] > first["seeded"] // 2
    assert 0 < last["value"] <= first["value"]
    assert "<title>free</title>" in (tmp_path / "lifetime/study.html").read_text()


@pytest.mark.guest
def test_dedup(study):
    _, cells = study("dedup", "--setting sanitise")
    assert 0 < cells["sanitise"]["merged"]["value"] < cells["sanitise"]["unmerged"]["value"] / 2


@pytest.mark.slow
def test_an_interrupted_study_resumes(tmp_path):
    measured = []

    def measure(setting, conditions):
        measured.append(setting)
        with pytest.raises(MemauditError, match="is running"):
            run()
        if len(measured) == 3:
            raise KeyboardInterrupt
        return {"<row>": Measurement(len(measured))}

    def run(duration=1):
        conditions = Conditions(study="s", kernel="6.1", accel="tcg", rows=[], duration=duration)
        study = Study(question="?", unit="", settings=("a", "b"), measure=measure)
        return run_study(study, conditions, (), 2, tmp_path)

    with pytest.raises(KeyboardInterrupt):
        run()
    findings = run()
    assert measured == ["a", "b", "a", "a", "b"]
    assert [findings.cell("<row>", setting) for setting in "ab"] == ["1 to 4", "2 to 5"]
    assert "&lt;row&gt;" in (tmp_path / "study.html").read_text()
    with pytest.raises(MemauditError, match="other options"):
        run(duration=2)


@pytest.mark.parametrize(("left", "passed"), [(0, True), (1, False), (None, False)])
def test_one_survivor_or_one_unproven_cell_fails_erasure(left, passed):
    trials = [
        Trial("defaults", 1, "", {"vfat": Measurement(1000)}),
        Trial("init_on_free", 1, "", {"vfat": Measurement(left), "luks": Measurement(0)}),
    ]
    findings = Findings(study="erasure", question="", unit="", accel="tcg", trials=trials)
    assert erasure.STUDY.judge(findings) is passed


def test_a_wrong_name_is_refused_before_anything_boots(memaudit, tmp_path):
    done = memaudit("lab", "study", "erasure", "--row", "ntfs", cwd=tmp_path)
    assert (done.returncode, "use killed-process, tmpfs" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
