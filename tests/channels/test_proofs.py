"""A proof must fail when delivery does."""

import io
import json
import random
import re
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from memaudit import stamp
from memaudit.channels import client, pixels, pulse
from memaudit.channels.job import Job
from memaudit.channels.plan import Step
from memaudit.channels.seeding import seed
from memaudit.errors import UnavailableError
from memaudit.linux.c import load_library

SERIES = stamp.Series("0badf00d", "pipe")


def stamps(count):
    data = bytearray(count * stamp.SIZE)
    stamp.fill(data, SERIES)
    return data


def damaged(data, generator):
    position = generator.randrange(len(data))
    if generator.random() < 0.5:
        return data[:position] + data[position + 1 :]
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize("number", range(10))
def test_a_receiver_notices_one_lost_or_changed_byte(number):
    generator = random.Random(number)
    job = Job(SERIES, generator.randrange(1, 20_000))
    assert job.receive(io.BytesIO(stamps(job.stamps)).readinto)
    assert not job.receive(io.BytesIO(damaged(stamps(job.stamps), generator)).readinto)


@pytest.mark.parametrize("number", range(10))
def test_a_listener_follows_stamps_through_silence_but_not_through_damage(number):
    generator = random.Random(number)
    job = Job(SERIES, generator.randrange(1, 5_000))

    def heard(sound):
        pause = generator.randrange(job.stamps) * stamp.SIZE
        audio = io.BytesIO(bytes(1004) + sound[:pause] + bytes(52) + sound[pause:] + bytes(40))
        listener = pulse.Listener(job, memoryview(bytearray(2 * pulse.BLOCK_SIZE)))
        while fragment := audio.read(generator.choice([4, 100, 4096, 70_000])):
            listener.take(memoryview(fragment))
        return listener.heard

    assert heard(stamps(job.stamps)) == job.stamps
    assert heard(damaged(stamps(job.stamps), generator)) < job.stamps


def test_a_tile_is_checked_by_its_colours_and_not_its_padding():
    tile, drawn = memoryview(bytearray(b"\xff" * pixels.TILE_SIZE)), memoryview(stamps(100))
    pixels.paint(tile, drawn)
    assert tile[:8] == bytes(drawn[:3]) + b"\0" + bytes(drawn[3:6]) + b"\0"
    assert not any(tile[len(drawn) * 4 // 3 + 1 :])
    tile[3] ^= 1
    assert pixels.shows(tile, drawn)
    tile[4] ^= 1
    assert not pixels.shows(tile, drawn)


@pytest.fixture
def compositor_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAYLAND_DISPLAY", "/proc/self/cwd/wayland")
    with socket.create_server("wayland", family=socket.AF_UNIX) as server:
        server.settimeout(60)
        yield server


def agree_to_everything(server):
    """A compositor that answers each request, and never looks at a buffer."""

    def event(sender, body):
        connection.sendall(struct.pack("=II", sender, (8 + len(body)) << 16) + body)

    with server.accept()[0] as connection:
        while header := connection.recv(8, socket.MSG_WAITALL):
            target, opcode, size = struct.unpack("=IHH", header)
            body = connection.recv(size - 8, socket.MSG_WAITALL) if size > 8 else b""
            if (target, opcode) == (1, 0):
                event(*struct.unpack("=I", body), bytes(4))
            elif (target, opcode) == (1, 1):
                (registry,) = struct.unpack("=I", body)
                event(registry, struct.pack("=II16sI", 1, 14, b"wl_compositor", 1))
                event(registry, struct.pack("=II8sI", 2, 7, b"wl_shm", 1))


def test_a_compositor_that_never_maps_the_buffers_proves_nothing(memaudit, compositor_socket):
    with ThreadPoolExecutor() as pool:
        served = pool.submit(agree_to_everything, compositor_socket)
        done = memaudit("seed", "-c", "wayland", "--json", timeout=60)
        served.result()
    assert json.loads(done.stdout)["channels"][0]["proof"] is None


@pytest.mark.usefixtures("compositor_socket")
def test_a_server_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(client, "_PREPARE_SECONDS", 0.2)
    with pytest.raises(UnavailableError, match="cannot seed wayland: no answer"):
        seed([Step("wayland")])


def test_a_missing_library_names_its_package():
    with pytest.raises(UnavailableError, match="install the package libabsent0"):
        load_library("libabsent.so.0", "libabsent0")


def test_the_vms_kernel_is_what_its_source_assembles_to(tmp_path):
    source = Path(client.__file__).with_name("vm_guest.s")
    (tmp_path / source.name).write_text(source.read_text())
    recipe = re.findall(r"^#   (.*)", source.read_text(), re.MULTILINE)
    subprocess.run(" && ".join(recipe), shell=True, check=True, cwd=tmp_path)
    assert (tmp_path / "vm_guest.hex").read_text() == source.with_suffix(".hex").read_text()
