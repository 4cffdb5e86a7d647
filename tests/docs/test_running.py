"""Every command and every Python example in the manual, run as it is written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from memaudit.lab.agent import Outcome
from memaudit.units import MIB
from tests.conftest import COMMAND
from tests.daily.guests import make_code_roots
from tests.docs.pages import PAGES, ROOT, blocks, commands
from tests.verify.conftest import vault  # noqa: F401

pytestmark = [pytest.mark.extended, pytest.mark.guest]

NOT_RUN = {
    "^make test": "it is the other tests",
    "^make demo|lab demo$": "tests/lab runs it",
    "/opt/memaudit": "it needs a network: tests/robustness/test_installing.py runs it",
    "apt install": "it needs a network",
    "mokutil|^sudo reboot|--field signer|sign-file": "it needs Secure Boot, and a user at boot",
    "--vmlinux": "it needs 700 MB of debug information: tests/owners runs it",
    "lab study (remedies$|erasure)": "it takes hours",
}
# These read only files and guests of their own. All else runs in the guest, even without sudo.
ON_THE_HOST = re.compile(
    r"(MEMAUDIT_HOME=\S+ )?memaudit (lab|verify --lab|report|info|symbols|scan \S+\.(lime|mem))\b"
    r"|vol |plugins=\$\(python -m memaudit.volatility\)$"
)
GIVES_A_VERDICT = re.compile("memaudit (scan|verify|lab run|retention note|wipe|private --canary)")
SECRET = "correct horse battery"
TYPED = {"--secrets -$": f"{SECRET}\n", "wipe$|arm --reboot": "y\n", "verify --secrets": "\n"}
PATIENCE = 900
BROKEN = re.compile("^Traceback|^memaudit: |Unsatisfied requirement", re.MULTILINE)

AS_READER = [
    *("setpriv", "--reuid=reader", "--regid=reader", "--init-groups", "env", "-C", "/home/reader"),
    *("HOME=/home/reader", "USER=reader", "DISPLAY=:0", "XDG_RUNTIME_DIR=/run/reader"),
]
START_PROCESS = """
echo $(({0} - 1)) >/proc/sys/kernel/ns_last_pid
setpriv --reuid=reader --regid=reader --init-groups sleep 1h &
test $! = {0}
"""
START_QEMU = """
mkdir -p $(dirname {0})
qemu-system-x86_64 -S -m 16 -nodefaults -display none -daemonize -qmp unix:{0},server=on,wait=off
chown reader {0}
"""
START_DOMAIN = """
id libvirt-qemu || useradd libvirt-qemu
printf '%s\\n' 'user="root"' 'group="root"' 'security_driver="none"' 'stdio_handler="file"' \\
    'cgroup_controllers=[]' 'namespaces=[]' >/etc/libvirt/qemu.conf
echo '<domain type="qemu"><name>{0}</name><memory unit="MiB">16</memory>
    <os><type arch="x86_64">hvm</type></os></domain>' >domain.xml
libvirtd --daemon
virsh create --paused domain.xml
"""
# What a command names, and so must exist in the guest first.
NAMED = {r"--pid (\d+)": START_PROCESS, r"--qmp (\S+)": START_QEMU, r"--domain (\S+)": START_DOMAIN}

FIXTURES = """
import subprocess

import pytest

from tests.conftest import boot_for_module


@pytest.fixture
def key():
    return "Zq3kP0vN8xWb1LmT7cRy5HsJ"


@pytest.fixture
def agent(key):
    command = "stdbuf", "-oL", "./vault", "stdin", "wipe", "say", *["nap"] * 300
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(key.encode())
        process.lock = process.stdout.readline
        yield process
        process.kill()
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory, vault):  # noqa: F811
    """The small files that the examples name."""
    folder = tmp_path_factory.mktemp("files")
    shutil.copy(vault, folder)
    (folder / "login").write_text("#!/bin/sh\nPATH=.:$PATH exec vault stdin wipe\n")
    (folder / "login").chmod(0o755)
    (folder / "secrets.txt").write_text(f"{SECRET}\n")
    shutil.copy(ROOT / "rules/shadow.yar", folder / "rules.yar")
    (folder / "my-rules").mkdir()
    (folder / "my-rules/mine.yar").write_text('rule mine { strings: $a = "reader" condition: $a }')
    return folder


@pytest.fixture(scope="module")
def guest(boot_for_module, files):
    guest = boot_for_module(
        init="systemd",
        memory=448 * MIB,
        memory_file=True,
        lime=True,
        packages=["cron", "gpg", "gpg-agent", "libvirt-clients", "libvirt-daemon", "pulseaudio",
                  "sudo", "xserver-xephyr", "xvfb"],
    )  # fmt: skip
    make_code_roots(guest)
    # Python may live in a folder that only its owner can enter.
    guest.output(["chmod", "o+rx", *Path(sys.base_prefix).parents, *Path(sys.prefix).parents])
    shutil.copytree(files, guest.shared, dirs_exist_ok=True)
    guest.shared.chmod(0o777)
    set_up = Path(__file__).with_name("desktop.sh").read_bytes()
    (guest.shared / "desktop.sh").write_bytes(set_up)
    guest.output(["sh", "/shared/desktop.sh", COMMAND], timeout=PATIENCE)
    return guest


@pytest.fixture(scope="module")
def images(guest, memaudit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    guest.output("memaudit seed --size 1MiB")
    memaudit("capture", "--qmp", guest.qmp_socket, folder / "memory.lime", check=True)
    shutil.copy(guest.memory_file, folder / "guest.mem")
    (folder / "results").mkdir()
    (folder / "results/lab.json").write_text(
        memaudit("scan", folder / "memory.lime", "--json").stdout
    )
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def here(request, page, files, memaudit, tmp_path):
    """Runs a script on the host, among the files that this page names."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    if re.search(r"[ \"](memory\.lime|guest\.mem)", "".join(blocks(page, "(?:sh|python)"))):
        for each in request.getfixturevalue("images").iterdir():
            (tmp_path / each.name).symlink_to(each)
        memaudit("scan", tmp_path / "memory.lime", "--record", "--no-owners")
    path = os.pathsep.join([str(COMMAND.parent), os.environ["PATH"]])

    def run(script, typed=""):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script], input=typed, text=True, capture_output=True,
            cwd=tmp_path, env=os.environ | {"PATH": path}, timeout=PATIENCE,
        )  # fmt: skip
        return Outcome(done.returncode, done.stdout, done.stderr)

    yield run
    shutil.rmtree(tmp_path)


def in_guest(guest, line, typed):
    for pattern, script in NAMED.items():
        for name in re.findall(pattern, line):
            guest.output("set -e" + script.format(name), timeout=PATIENCE)
    job = guest.spawn([*AS_READER, "bash", "-o", "pipefail", "-c", line], stdin=typed.encode())
    if "-- gpg" in line:
        # gpg leaves its agent running.
        job.wait_for_output("Ctrl-C ends it", PATIENCE)
        guest.output(f"kill -INT {job.pid}")
    if "arm --reboot" not in line:
        return job.finish(PATIENCE)
    job.wait_for_output("Armed trial", PATIENCE)
    guest.wait_for_boot(PATIENCE)
    return Outcome(0, job.stdout, job.stderr)


def runnable(page):
    return [line for line in commands(page) if not re.search("|".join(NOT_RUN), line)]


# The reboot ends the reader's desktop, so that page comes last.
SHELL_PAGES = sorted(filter(runnable, PAGES), key=lambda page: (page == "retention.md", page))


@pytest.mark.parametrize("page", SHELL_PAGES)
def test_the_commands_run(request, page, here):
    variables, failures = "", []
    for line in runnable(page):
        typed = next((text for pattern, text in TYPED.items() if re.search(pattern, line)), "")
        if ON_THE_HOST.match(line):
            done = here(variables + line, typed)
        else:
            done = in_guest(request.getfixturevalue("guest"), line, typed)
        print(f"$ {line}\n{done.stdout[:3000]}{done.stderr[-1000:]}")
        variables += f"{line}\n" if re.fullmatch(r"\w+=\$\(.*\)", line) else ""
        expected = (0, 1) if GIVES_A_VERDICT.search(line) else (0,)
        if done.status not in expected or BROKEN.search(done.stderr):
            failures.append((line, done.status))
    assert failures == []


@pytest.mark.parametrize(
    ("page", "example"),
    [
        pytest.param(page, example, id=f"{page}-{number}")
        for page in sorted(PAGES)
        for number, example in enumerate(blocks(page, "python"), 1)
    ],
)
def test_the_python_runs(here, tmp_path, example):
    if "def test_" in example:
        (tmp_path / "test_example.py").write_text(FIXTURES + example)
        assert " passed" in here(f"PYTHONPATH='{ROOT}' pytest test_example.py").check().stdout
    else:
        assert here("python -", example).check().stdout
