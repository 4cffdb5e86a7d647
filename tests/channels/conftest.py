import json
import signal
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

SESSION = "export XDG_RUNTIME_DIR=/run/session; mkdir -p -m 700 $XDG_RUNTIME_DIR\n"


class Machine:
    """A guest that is seeded from inside and examined from outside."""

    def __init__(self, guest, memaudit):
        self.guest = guest
        self._memaudit = memaudit

    def run(self, script):
        return self.guest.run(SESSION + script)

    def output(self, script):
        return self.run(script).check().stdout

    def spawn(self, script):
        return self.guest.spawn(SESSION + script)

    def wait_until(self, condition):
        self.guest.run(f"{SESSION}until {condition}; do sleep 0.3; done", timeout=120).check()

    @contextmanager
    def server(self, command, ready):
        job = self.spawn(f"exec {command}")
        try:
            self.wait_until(ready)
            yield job
        finally:
            job.kill()
            job.wait(60)

    def seed(self, arguments, environment=""):
        """The record of a run in which every channel proved its delivery."""
        return _proven(self.output(f"{environment} memaudit seed --json {arguments}"))

    @contextmanager
    def holding(self, arguments, environment=""):
        job = self.spawn(f"exec env {environment} memaudit seed --json --hold 1h {arguments}")
        try:
            job.wait_for_output("Holding")
            yield _proven(job.stdout)
        finally:
            job.kill(signal.SIGTERM)
        job.wait(120).check()

    def pid_of(self, channel):
        return int(self.output(f"grep -lx seed-{channel} /proc/[0-9]*/comm").split("/")[2])

    def scan(self, run, *options, image=None):
        image = image or self.guest.dump(self.guest.folder / "memory.elf")
        done = self._memaudit("scan", image, "--json", "--run", run["run"], *options)
        assert done.returncode != 2, done.stderr
        result = json.loads(done.stdout)
        assert not result["coverage"]["gaps"]
        return result

    def copies(self, run, image=None):
        """By channel, leaving out those that have none."""
        needles = self.scan(run, "--no-owners", image=image)["needles"]
        return {each["channel"]: each["copies"] for each in needles if each["copies"]}

    def copies_in_process(self, run, pid):
        done = self.run(f"memaudit scan --json --pid {pid} --run {run['run']}").check(0, 1, 3)
        result = json.loads(done.stdout)
        assert result["coverage"]["scanned_bytes"]
        return sum(each["copies"] for each in result["needles"])


def _proven(report):
    run = json.loads(report)
    assert all(each["proof"] for each in run["channels"]), run
    return run | {"stamps": {each["channel"]: each["stamps"] for each in run["channels"]}}


@pytest.fixture(scope="module")
def machine_with(boot_for_module, memaudit):
    return lambda **spec: Machine(boot_for_module(**spec), memaudit)


@pytest.fixture
def start_seed():
    """Starts `memaudit seed` on this machine, and kills it after the test."""
    command = Path(sysconfig.get_path("scripts")) / "memaudit"
    started = []

    def start(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([command, "seed", *arguments], **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate(timeout=60)


@pytest.fixture(autouse=True)
def _no_desktop(monkeypatch, tmp_path):
    """Keeps every test away from the display and the sound of whoever runs it."""
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("PULSE_SERVER", str(tmp_path / "no-server"))
