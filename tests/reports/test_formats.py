import csv
import io
import json
import stat
from datetime import UTC, datetime
from xml.etree import ElementTree

import jsonschema
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from memaudit.history.store import record
from memaudit.history.timeline import time_of
from memaudit.render.formats import RENDERERS
from memaudit.render.html import render_html
from memaudit.render.report import build_report, load_saved
from memaudit.render.schemas import MODELS, schema_text
from memaudit.render.trends import sparkline
from memaudit.state import data_folder
from tests.reports.promtool import promtool
from tests.reports.samples import FREE, HOSTILE_NAMES, RUN, busy_scan, process, scan, series

HOSTILE = scan(
    held=[(name, process(name), 1) for name in HOSTILE_NAMES],
    host=HOSTILE_NAMES[-1],
    doubts=HOSTILE_NAMES,
)


def render(form, *results):
    return RENDERERS[form](build_report(results))


@pytest.mark.parametrize("name", MODELS)
def test_the_schema_is_current(name):
    shipped = (data_folder("reports") / name).read_text()
    assert shipped == schema_text(MODELS[name]), "run python -m memaudit.render.schemas"


def test_json_fits_its_schemas_and_can_be_read_again(tmp_path):
    results = [busy_scan(day, runs=1, findings=8) for day in range(2)]
    text = render("json", *results)
    report = json.loads(text)
    schemas = {name: json.loads(schema_text(model)) for name, model in MODELS.items()}
    jsonschema.validate(report, schemas["report.schema.json"])
    result = report["hosts"][0]["results"][0]
    jsonschema.validate(result, schemas["result.schema.json"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(result | {"verdict": "fine"}, schemas["result.schema.json"])
    (tmp_path / "report.json").write_text("\ufeff" + text + "\r\n")
    assert load_saved(tmp_path / "report.json") == results


def test_the_terminal_shows_sparklines(memaudit):
    for result in series([1_000_000, 30_000, 1000, 30, 0]):
        record(result)
    done = memaudit("report")
    assert done.returncode == 0
    assert "█▆▅▂_" in next(line for line in done.stdout.splitlines() if RUN in line)
    assert sparkline([5] * 400 + [0]) == "█" * 15 + "_"


def test_names_stay_text_in_a_terminal(memaudit, saved):
    shown = memaudit("report", *saved(HOSTILE)).stdout
    assert "[bold]loud[/bold]" in shown
    assert r"\x1b[31mred" in shown
    assert "\x1b" not in shown


def test_csv_has_the_counts_and_no_formula():
    rows = list(csv.DictReader(io.StringIO(render("csv", *series([70, 0]), HOSTILE))))
    assert [row["distinct"] for row in rows if row["run"] == RUN] == ["70", "0"]
    assert "'=cmd()" in [row["process"] for row in rows]
    cells = [cell for row in rows for cell in row.values()]
    assert all(cell.isprintable() and not cell.startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize(
    ("result", "failures", "errors"),
    [(scan(), 0, 0), (scan(doubts=["gap"]), 0, 1), (series([3])[0], 1, 0), (HOSTILE, 7, 1)],
)
def test_junit_passes_only_what_is_clean(result, failures, errors):
    root = ElementTree.fromstring(render("junit", result).encode())
    assert (int(root.get("failures")), int(root.get("errors"))) == (failures, errors)
    assert (len(root.findall(".//failure")), len(root.findall(".//error"))) == (failures, errors)


def test_junit_judges_the_latest_of_a_history_but_every_saved_file(memaudit, saved):
    results = series([9, 0], start=datetime.now(UTC))
    for result in results:
        record(result)
    for files, failures in (([], "0"), (saved(*results), "1")):
        xml = memaudit("report", "--format", "junit", *files).stdout
        assert ElementTree.fromstring(xml).get("failures") == failures


@pytest.mark.slow
def test_metrics_pass_promtool_and_keep_the_last_good_scan(memaudit, saved, tmp_path):
    good, bad = series([70])[0], scan(1, [(f"{RUN}/ram", FREE, 5)], doubts=["gap"])
    path = tmp_path / "memaudit.prom"
    assert memaudit("report", "-o", path, *saved(good, bad, HOSTILE), umask=0o077).returncode == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    promtool("check", "metrics", input=path.read_text())
    values = {
        sample.name: sample.value
        for family in text_string_to_metric_families(path.read_text())
        for sample in family.samples
        if sample.labels["host"] == "alpha"
    }
    assert values["memaudit_last_good_scan_timestamp_seconds"] == time_of(good).timestamp()
    assert values["memaudit_last_scan_timestamp_seconds"] == time_of(bad).timestamp()
    assert values["memaudit_stamps_surviving"] == 5
    assert values["memaudit_oldest_stamp_age_seconds"] == 86400


@pytest.mark.slow
def test_the_example_alerts_fire(request):
    promtool("test", "rules", request.path.with_name("alerts-test.yml"))


@pytest.mark.slow
def test_a_thousand_hosts_fit_in_3_mb():
    held = [(f"rule_{n}", process(f"a-program-with-a-long-name-{n}"), n + 1) for n in range(20)]
    results = [scan(0, held, host=f"host-{n}.example.org", doubts=["gap"]) for n in range(1000)]
    assert len(render_html(build_report(results)).encode()) < 3e6


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is not a result"),
        ("[" * 100_000, "is not a result"),
        ('{"schema": 1, "verdict": "clean"}', "missing required field"),
        ('{"schema": 2}', "later release"),
    ],
    ids=["empty", "nested", "partial", "later"],
)
def test_a_bad_file_stops_the_report(memaudit, saved, tmp_path, content, cause):
    (tmp_path / "bad.json").write_text(content)
    done = memaudit("report", "-o", tmp_path / "out.html", *saved(scan()), tmp_path / "bad.json")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "bad.json" in done.stderr
    assert cause in done.stderr
    assert not (tmp_path / "out.html").exists()


def test_a_report_never_replaces_its_input(memaudit, saved):
    (path,) = saved(scan())
    assert memaudit("report", "-o", path, path).returncode == 2
    assert load_saved(path) == [scan()]


def test_an_empty_history_is_an_error(memaudit):
    done = memaudit("report")
    assert done.returncode == 2
    assert "no scan is recorded" in done.stderr


def test_a_report_replaces_a_report_and_no_image(memaudit, tmp_path):
    record(scan())
    (image := tmp_path / "memory.lime").write_bytes(b"EMiL\1\0\0\0")
    outputs = (image, tmp_path / "table", tmp_path / "table")
    statuses = [memaudit("report", "--format", "csv", "-o", each).returncode for each in outputs]
    assert (statuses, image.read_bytes()) == ([2, 0, 0], b"EMiL\1\0\0\0")


@pytest.mark.parametrize("order", [list, reversed])
def test_of_two_scans_of_one_image_the_worse_gives_the_verdict(order):
    found = busy_scan(0, runs=1)
    clean = replace(found, verdict="clean", needles=[], owners=[], findings=[])
    assert build_report(order([found, clean])).verdict == "found"
