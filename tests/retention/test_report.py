import json

import msgspec
import pytest
from selenium.webdriver.common.by import By

from memaudit.audits.retention.checking import check
from memaudit.history.store import record
from tests.reports.conftest import browser  # noqa: F401
from tests.reports.samples import FREE, HOSTILE_NAMES, scan
from tests.retention.decay import fade, flip
from tests.retention.trials import PAGE, WRITTEN, armed_trial, memory_with

pytestmark = pytest.mark.slow

SERIES = [
    ("warm", 0, 0), ("soft-off", 10, 0), ("soft-off", 60, 0.001), ("power-cut", 10, 0.007),
    ("power-cut", 20, 0.06), ("power-cut", 30, 0.13),
]  # fmt: skip


@pytest.fixture
def trials(tmp_path):
    def run(number, event, seconds, tested):
        (tmp_path / "image").write_bytes(memory_with(tested))
        trial = armed_trial(event=event, off_seconds=seconds, notes=list(HOSTILE_NAMES))
        trial = check(trial, tmp_path / "image")
        # Every trial here has the same stamps, but needs a record of its own.
        trial.path().unlink()
        trial.run = f"{number:08x}"
        trial.save()
        return trial

    aged = [(*when, bytes(8 * PAGE) + fade(WRITTEN, rate)[8 * PAGE :]) for *when, rate in SERIES]
    return [run(n, *each) for n, each in enumerate([*aged, ("power-cut", 60, flip(WRITTEN, 0.5))])]


@pytest.mark.parametrize("with_scans", [False, True])
def test_the_page_draws_curves_and_maps(memaudit, browser, trials, tmp_path, with_scans):  # noqa: F811
    if with_scans:
        record(scan(held=[("0badcafe/ram", FREE, 5)]))
    assert memaudit("report", "-o", tmp_path / "page.html").returncode == 0
    browser.get((tmp_path / "page.html").as_uri())

    def count(selector):
        return len(browser.find_elements(By.CSS_SELECTOR, selector))

    retained = "#retention figure:first-child"
    assert [count(f"{retained} .dot.{style}") for style in ("c0", "c1", "hollow")] == [4, 2, 1]
    assert count(f"{retained} .line") == 2
    rates = browser.find_elements(By.CSS_SELECTOR, "#retention figure:last-child .dot.c0")
    heights = [100 - float(dot.get_dom_attribute("cy").rstrip("%")) for dot in rates]
    assert heights == pytest.approx([1.4, 12, 26], rel=0.03)
    at_thirty = "#errors figure:nth-of-type(2)"
    assert (count(f"{at_thirty} rect.heat2"), count(f"{at_thirty} rect.heat0")) == (248, 8)
    assert count("img") == 0 and HOSTILE_NAMES[0] in browser.find_element(By.ID, "errors").text


def test_trials_are_in_the_table_and_survive_being_saved(memaudit, trials, tmp_path):
    assert memaudit("report").stdout.count("Power cut") == 4
    saved = tmp_path / "report.json", tmp_path / "trial.json"
    saved[0].write_text(memaudit("report", "--json").stdout)
    saved[1].write_bytes(msgspec.json.encode(trials[0]))
    report = json.loads(memaudit("report", "--json", *saved).stdout)
    assert (len(report["trials"]), report["verdict"]) == (8, "inconclusive")
    assert memaudit("report", "--format", "junit").returncode == 2


def test_a_format_that_would_drop_a_named_trial_refuses_it(memaudit, trials, tmp_path):
    (tmp_path / "scan.json").write_bytes(msgspec.json.encode(scan()))
    command = ("report", "--format", "junit", tmp_path / "scan.json")
    assert memaudit(*command).returncode == 0
    assert "retention trial" in memaudit(*command, trials[0].path()).stderr
