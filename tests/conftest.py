"""Fixtures for every test. docs/lab.md shows how to use the guests."""

import signal
import subprocess
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest

COMMAND = Path(sysconfig.get_path("scripts")) / "memaudit"

# A shell starts background jobs with Ctrl-C ignored, which our commands would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """Keeps fixtures that outlive one test out of the user's own state, too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEMAUDIT_HOME", str(tmp_path_factory.mktemp("state") / "memaudit"))
        yield


@pytest.fixture(autouse=True)
def memaudit_home(tmp_path_factory, monkeypatch):
    """A private state folder that does not exist yet."""
    home = tmp_path_factory.mktemp("state") / "memaudit"
    monkeypatch.setenv("MEMAUDIT_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def memaudit():
    """Runs the installed command on this machine. Options are those of subprocess.run."""

    def run(*arguments, **options):
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run([COMMAND, *map(str, arguments)], **(defaults | options))

    return run


def _booter():
    from memaudit.lab.guest import Guest
    from memaudit.lab.spec import GuestSpec

    with ExitStack() as guests:
        yield lambda **spec: guests.enter_context(Guest(GuestSpec(**spec)))


@pytest.fixture
def boot():
    """Boots a guest from GuestSpec's fields. It lives until the test ends."""
    yield from _booter()


@pytest.fixture(scope="module")
def boot_for_module():
    """Like `boot`, for a guest that a whole file of tests shares."""
    yield from _booter()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"boot", "boot_for_module"} & set(item.fixturenames):
            item.add_marker(pytest.mark.guest)
    # The long files start first, so that no worker is left with one at the end.
    with_guests = {item.path for item in items if item.get_closest_marker("guest")}
    items.sort(key=lambda item: (item.path.name != "test_cron.py", item.path not in with_guests))


def _refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"A skipped test proves nothing, so it fails: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
