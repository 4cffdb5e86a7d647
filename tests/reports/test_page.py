"""The page, as Chromium shows it."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from selenium.webdriver.common.by import By

from memaudit.render.html import write_page
from memaudit.result import Owner
from tests.reports.samples import FREE, HOSTILE_NAMES, RUN, busy_scan, process, scan, series

pytestmark = pytest.mark.slow


class Page:
    def __init__(self, browser, path, width=1200, scheme="light", media="screen"):
        self.browser = browser
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"media": media, "features": features}
        )
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(path.as_uri())
        assert browser.get_log("browser") == []

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.all(selector)[0].text

    def column(self, table, number):
        return [cell.text for cell in self.all(f"#{table} tr:not([hidden]) td:nth-child({number})")]

    def evaluate(self, expression):
        return self.browser.execute_script(f"return {expression}")


@pytest.fixture
def show(browser, tmp_path):
    def opened(results, **options):
        write_page(results, tmp_path / "page.html")
        return Page(browser, tmp_path / "page.html", **options)

    return opened


def test_the_curve_falls_on_a_log_scale_with_its_reboot(show):
    results = series([1_000_000, 100_000, 10_000, 1000, 0])
    results[-1].origin.boot_id = "second"
    page = show(results)
    dots = [each.rect for each in page.all("#survival .dot")]
    drops = [dots[day + 1]["y"] - dots[day]["y"] for day in range(4)]
    assert drops[0] > 10
    assert drops[:3] == pytest.approx([drops[0]] * 3, abs=1)
    assert drops[3] > 3 * drops[0]
    (mark,) = page.all("#survival .mark")
    assert dots[3]["x"] < mark.rect["x"] < dots[4]["x"]
    assert "half-life 7.2 h" in page.text("#survival figcaption")
    assert "after a reboot" in page.column("scan-list", 1)[0]


def test_a_plateau_gets_no_half_life(show):
    page = show(series([1_000_000, 900, 900, 900, 900]))
    assert "half-life" not in page.text("#survival figcaption")
    assert "not a steady decay" in page.text("#curves")


def test_a_secret_comes_before_any_number_of_stamps(show):
    page = show([scan(0, [(f"{RUN}/ram", FREE, 500_000), ("pem_key", process("sshd"), 1)])])
    assert page.text("#verdict .badge") == "FOUND"
    assert "sshd (pid 300) heap" in page.text("#verdict .steps li")
    assert page.column("finding-list", 1)[0] == "pem_key"


def test_an_incomplete_scan_never_looks_clean(show):
    assert show([scan()]).text("#verdict .badge") == "CLEAN"
    page = show([scan(doubts=["ballooned pages"])])
    assert page.text("#verdict .badge") == "INCONCLUSIVE"
    assert "ballooned pages" in page.text("#verdict")
    assert len(page.all("#map rect.unread")) == 4
    assert "64 MiB in 1 range: ballooned pages" in page.text("#coverage")


def test_the_map_shows_ram_its_hole_and_the_survivors(show):
    page = show(series([5000]))
    assert len(page.all("#map rect")) == 7 * 64
    (hot,) = page.all("#map rect:not(.heat0)")
    assert hot.get_attribute("textContent") == "0x0: 5,000 traces"


def test_owners_over_time(show):
    slab = Owner(kind="slab", label="slab holes")
    days = [(FREE, 90, slab, 10), (FREE, 0, slab, 10)]
    name = f"{RUN}/tcp"
    page = show([scan(n, [(name, a, x), (name, b, y)]) for n, (a, x, b, y) in enumerate(days)])
    free, slabs = (each.rect["height"] for each in page.all("#owners .area"))
    assert free / slabs == pytest.approx(0.9, abs=0.01)
    assert page.text("#owners .legend").split("\n") == ["Freed pages", "Kernel slabs"]


def test_findings_sort_filter_and_unfold(show):
    counts = [9, 1200, 80, *range(100, 120)]
    page = show([scan(0, [("rule", process(f"job{n}x", n), n) for n in counts])])
    assert len(page.column("finding-list", 3)) == 12
    heading = page.all("#finding-list th button")[2]
    heading.click()
    assert page.column("finding-list", 3)[:2] == ["1,200", "119"]
    heading.click()
    assert page.column("finding-list", 3)[:3] == ["9", "80", "100"]
    page.all("#findings .listing > p button")[0].click()
    assert len(page.column("finding-list", 3)) == len(counts)
    page.all("#findings input")[0].send_keys("JOB80x")
    assert page.column("finding-list", 3) == ["80"]


@pytest.mark.parametrize("fleet", [False, True])
def test_names_stay_text(show, fleet):
    held = [(name, process(name), 1) for name in HOSTILE_NAMES]
    hosts = HOSTILE_NAMES if fleet else [HOSTILE_NAMES[0]] * 2
    page = show([scan(n, held, host=host, doubts=HOSTILE_NAMES) for n, host in enumerate(hosts)])
    assert (len(page.all("script")), page.all("img")) == (1, [])
    shown = page.text("#holders")
    for name in (*HOSTILE_NAMES[:4], r"\x1b[31mred\x07", r"two\nlines", "{{ 7 * 7 }}"):
        assert name in shown
    assert "\x1b" not in page.browser.page_source


def test_it_loads_nothing_and_suits_dark_phones_and_paper(show):
    results = [busy_scan(day, runs=1, findings=40) for day in range(6)]
    brightness = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    page = show(results, width=360, scheme="dark")
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.all("#survival text")[0].rect["height"] >= 11
    assert page.evaluate(brightness) < 40
    page = show(results, scheme="dark", media="print")
    assert page.evaluate(brightness) == 255
    assert not page.all("nav")[0].is_displayed()
    assert base64.b64decode(page.browser.print_page()).startswith(b"%PDF")


def test_a_fleet_marks_its_stale_hosts(browser, memaudit, saved, tmp_path):
    now = datetime.now(UTC)
    files = saved(scan(host="fresh", start=now), scan(host="old", start=now - timedelta(days=3)))
    path = tmp_path / "fleet.html"
    assert memaudit("report", "-o", path, *files).returncode == 0
    page = Page(browser, path)
    assert page.text("#verdict .badge") == "INCONCLUSIVE"
    assert page.column("host-list", 1) == ["old", "fresh"]
    assert page.column("host-list", 2) == ["clean stale", "clean"]
    memaudit("report", "-o", path, "--stale-after", "1w", *files)
    assert Page(browser, path).text("#verdict .badge") == "CLEAN"
