"""A real QEMU with no operating system, whose RAM holds stamps at known addresses."""

import hashlib
import json
import resource
import socket
import subprocess
import time
from contextlib import closing

import pytest

from memaudit import stamp
from memaudit.buffer import LockedBuffer
from memaudit.capture.collectors import open_collector
from memaudit.capture.monitor import Monitor
from memaudit.errors import UnreadableError
from memaudit.units import GIB, MIB

pytestmark = pytest.mark.slow

STAMPS = 1000
LOW, HIGH = 17 * MIB - 99, 4 * GIB + 12345


def stamps():
    data = bytearray(STAMPS * stamp.SIZE)
    stamp.fill(data, stamp.Series("0badcafe", "ram"))
    return bytes(data)


@pytest.fixture(scope="module")
def qmp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qemu")
    (folder / "stamps").write_bytes(stamps())
    command = (
        "setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -display none -accel tcg -m 64 "
        "-machine q35,max-ram-below-4g=32M -qmp unix:qmp,server=on,wait=off "
        f"-device loader,file=stamps,addr={LOW} -device loader,file=stamps,addr={HIGH}"
    )
    with subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL) as qemu:
        while not (folder / "qmp").exists():
            assert qemu.poll() is None
            time.sleep(0.05)
        yield folder / "qmp"
        qemu.kill()


def is_running(qmp):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(qmp))
    with closing(Monitor(connection)) as monitor:
        return monitor.execute("query-status")["running"]


def places(scan):
    assert scan.returncode == 1, scan.stderr
    result = json.loads(scan.stdout)
    assert result["doubts"] == []
    return [(each["address"], each["count"]) for each in result["findings"]]


def test_a_scan_and_a_capture_find_the_planted_addresses(memaudit, qmp, tmp_path):
    image = tmp_path / "a, b.lime"
    sidecar = json.loads(memaudit("capture", "--qmp", qmp, "--json", image).stdout)
    assert sidecar["sha256"] == hashlib.sha256(image.read_bytes()).hexdigest()
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    for source in ([image], ["--qmp", qmp]):
        assert places(memaudit("scan", "--json", *source)) == [(LOW, STAMPS), (HIGH, STAMPS)]
    assert is_running(qmp)


def test_stock_volatility_opens_the_image(memaudit, qmp, tmp_path):
    from volatility3.framework import contexts
    from volatility3.framework.layers import lime, physical

    memaudit("capture", "--qmp", qmp, tmp_path / "a.lime", check=True)
    context = contexts.Context()
    context.config["file.location"] = (tmp_path / "a.lime").as_uri()
    context.add_layer(physical.FileLayer(context, "file", "file"))
    layer = lime.LimeStacker.stack(context, "file")
    assert layer.read(HIGH, len(stamps())) == stamps()


def test_random_access_and_an_abandoned_pass(qmp):
    with open_collector(None, qmp=qmp) as source, LockedBuffer(MIB) as buffer:
        unfinished = source.read_pass(buffer.view)
        next(unfinished)
    assert is_running(qmp)
    with open_collector("qemu", qmp=qmp) as source, LockedBuffer(MIB) as buffer:
        assert sum(block.size for block in source.read_pass(buffer.view)) > 63 * MIB
        assert source.read(LOW, len(stamps())) == stamps()
        with pytest.raises(UnreadableError):
            source.read(GIB, 8)


def test_a_file_is_replaced_only_when_asked(memaudit, qmp, tmp_path):
    image = tmp_path / "a.lime"
    image.write_text("precious")
    done = memaudit("capture", "--qmp", qmp, image)
    assert (done.returncode, image.read_text()) == (2, "precious")
    assert "--force" in done.stderr
    memaudit("capture", "--qmp", qmp, "--force", image, check=True)
    assert image.stat().st_size > 63 * MIB


def test_a_failed_write_leaves_the_old_image_and_a_running_guest(memaudit, qmp, tmp_path):
    image = tmp_path / "a.lime"
    image.write_text("precious")
    done = memaudit(
        *("capture", "--qmp", qmp, "--force", image),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8 * MIB, 8 * MIB)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert (list(tmp_path.iterdir()), image.read_text()) == ([image], "precious")
    assert is_running(qmp)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--via", "qemu", "a"], "give --qmp SOCKET"),
        (["--via", "libvirt", "--qmp", "missing", "a"], "give --qmp SOCKET"),
        (["--qmp", "missing", "a"], "No such file"),
        (["--qmp", "missing", "."], "not a regular file"),
        (["--qmp", "missing", "no/a"], "there is no folder"),
        (["--qmp", "missing", "-"], "standard output"),
    ],
)
def test_wrong_usage_gets_one_line(memaudit, tmp_path, arguments, complaint):
    done = memaudit("capture", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert complaint in done.stderr


DOMAIN = """
<domain type="qemu" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>inner</name>
  <memory unit="MiB">192</memory>
  <os><type arch="x86_64">hvm</type></os>
  <qemu:commandline>
    <qemu:arg value="-device"/>
    <qemu:arg value="loader,file=/shared/memory,addr=0x100000,force-raw=on"/>
  </qemu:commandline>
</domain>
"""
START_LIBVIRT = """
set -e
mkdir -p /etc/libvirt /var/log/libvirt
id libvirt-qemu || useradd libvirt-qemu
printf '%s\\n' 'user="root"' 'group="root"' 'security_driver="none"' 'stdio_handler="file"' \\
    'cgroup_controllers=[]' 'namespaces=[]' >/etc/libvirt/qemu.conf
libvirtd --daemon
virsh create --paused /shared/domain.xml
"""


@pytest.mark.extended
def test_a_libvirt_domain_is_scanned_and_captured(boot, memaudit):
    """The domain never runs: it is loaded with the memory of an earlier guest."""
    earlier = boot(memory=192 * MIB, memory_file=True)
    (earlier.shared / "stamps").write_bytes(stamps())
    earlier.output("cp /shared/stamps /dev/shm/planted")
    earlier.stop()
    expected = json.loads(memaudit("scan", "--json", earlier.memory_file).stdout)["findings"]
    assert "/dev/shm/planted" in {each["owner"]["path"] for each in expected}

    guest = boot(memory=GIB, packages=["libvirt-daemon", "libvirt-clients"])
    (guest.shared / "memory").write_bytes(earlier.memory_file.read_bytes()[MIB:])
    (guest.shared / "domain.xml").write_text(DOMAIN)
    guest.output(START_LIBVIRT)
    guest.output("memaudit capture --domain inner /shared/a.lime")
    captured = json.loads(memaudit("scan", "--json", guest.shared / "a.lime").stdout)
    assert captured["findings"] == expected
    assert "monitor" not in guest.output("virsh dominfo inner")
    live = json.loads(guest.run("memaudit scan --json --domain inner", timeout=900).check(1).stdout)
    assert (live["findings"], live["doubts"]) == (expected, [])
    assert "monitor" in guest.output("virsh dominfo inner")
    assert "failed to get domain" in guest.run("memaudit scan --domain other").check(2).stderr
