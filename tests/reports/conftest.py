import os
import shutil

import msgspec
import pytest
from selenium import webdriver

_FLAGS = (
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage",
)  # fmt: skip


@pytest.fixture(scope="session")
def browser():
    # Given no path, Selenium would try to download a browser.
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and driver, "install the packages in tests/packages/reports.txt"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def saved(tmp_path):
    """Writes results to files, as `--json` would."""

    def save(*results):
        paths = [tmp_path / f"result {number}.json" for number in range(len(results))]
        for path, result in zip(paths, results, strict=True):
            path.write_bytes(msgspec.json.encode(result))
        return paths

    return save
