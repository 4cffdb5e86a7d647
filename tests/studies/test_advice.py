"""Every piece of advice is backed by cells of the remedies study.

remedies.json is the study.json of a real run. The extended test asks the same of a new one.
"""

from pathlib import Path
from typing import get_args

import msgspec
import pytest

from memaudit.lab.studies.remedies import STUDY
from memaudit.render.advice import FOR_OWNER, FOR_WEAKNESS, advice
from memaudit.render.study import Findings
from memaudit.result import OwnerKind, OwnerTotal

REMEDIES = [*FOR_OWNER.values(), *FOR_WEAKNESS.values()]
PROOFS = sorted({proof for remedy in REMEDIES for proof in remedy.proofs})


def is_backed(proof, findings):
    before, after = (findings.values(proof.row, each) for each in (proof.without, proof.setting))
    return any(before) and bool(after) and not any(after)


def test_all_advice_names_cells_of_the_study():
    given = {
        advice(OwnerTotal(needle="", kind=kind, label="", count=1, allocated=allocated))
        for kind in get_args(OwnerKind)
        for allocated in (True, False, None)
    }
    assert given - {None} == {remedy.text for remedy in FOR_OWNER.values()}
    assert all(remedy.proofs for remedy in REMEDIES)
    for row, *settings in PROOFS:
        assert row in STUDY.rows
        assert set(settings) <= set(STUDY.settings)


def test_pooled_huge_pages_get_no_advice():
    label = "freed huge pages, kept in their pool"
    assert advice(OwnerTotal(needle="", kind="free", label=label, count=1)) is None


@pytest.mark.parametrize("proof", PROOFS, ids="/".join)
def test_the_recorded_study_backs_it(proof):
    recorded = Path(__file__).with_name("remedies.json").read_bytes()
    assert is_backed(proof, msgspec.json.decode(recorded, type=Findings))


@pytest.mark.extended
@pytest.mark.guest
@pytest.mark.timeout(3600)
def test_a_new_study_backs_it(memaudit, tmp_path):
    done = memaudit("lab", "study", "remedies", "--repeats=1", "--json", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    findings = msgspec.json.decode(done.stdout, type=Findings)
    assert [proof for proof in PROOFS if not is_backed(proof, findings)] == []
