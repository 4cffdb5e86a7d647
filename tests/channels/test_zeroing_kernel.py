"""Under init_on_free=1, only what something still holds can be found."""

import json

import pytest

from memaudit.units import MIB

PACKAGES = ["xvfb", "xserver-xephyr", "x11-utils", "weston", "pulseaudio", "pulseaudio-utils"]
X_OPTIONS = "-noreset -nolisten tcp -extension GLX"
WESTON = "weston --backend=headless-backend.so --use-pixman --shell=kiosk-shell.so --socket=lab"
HOLDERS = {
    "ram": "process",
    "heap": "process",
    "stack": "process",
    "file": "file",
    "tmpfs": "shm",
    "drm": "graphics",
    "vm": "file",
}


@pytest.fixture(scope="module")
def machine(machine_with):
    return machine_with(
        append="init_on_free=1",
        packages=PACKAGES,
        disks=[32 * MIB],
        qemu_arguments=["-device", "VGA"],
    )


def x_server(machine, command, number):
    ready = f"xdpyinfo -display :{number} >/dev/null 2>&1"
    return machine.server(f"{command} :{number} {X_OPTIONS}", ready)


def pulseaudio(machine, *options):
    command = (
        "pulseaudio -n --exit-idle-time=-1 -L module-native-protocol-unix "
        f"-L 'module-null-sink sink_name=speakers' {' '.join(options)}"
    )
    return machine.server(command, "pactl info >/dev/null 2>&1")


def test_probing_says_what_is_missing_and_records_nothing(machine):
    script = "from memaudit.channels.seeding import *; print(json.dumps(probe_channels()))"
    records = machine.output("ls -R /var/lib/memaudit")
    obstacles = json.loads(machine.output(f"python -c 'import json; {script}'"))
    missing = {name for name, obstacle in obstacles.items() if obstacle}
    assert missing == {"x11", "wayland", "drm", "pulse", "swap"}
    assert len(obstacles) == 16
    assert "swapon" in obstacles["swap"]
    assert machine.output("ls -R /var/lib/memaudit") == records


def test_all_puts_one_copy_where_each_channel_says_and_none_elsewhere(machine):
    machine.output("modprobe bochs && mkswap /dev/vdb && swapon /dev/vdb")
    with machine.holding("-c all --size 1MiB") as run:
        result = machine.scan(run)
    machine.output("swapoff /dev/vdb")
    assert {each["channel"] for each in run["skipped"]} == {"x11", "wayland", "pulse"}
    held = {each["channel"]: each["copies"] for each in result["needles"]}
    # The kernel keeps the page that a task last sent from, for as long as the task lives.
    assert held.pop("tcp", 0) <= 1024
    # A page that is in swap also stays in RAM until that is needed.
    assert held.pop("swap", 0) <= run["stamps"]["swap"]
    assert held == {name: run["stamps"][name] for name in HOLDERS}
    for name, kind in HOLDERS.items():
        owners = [each for each in result["owners"] if each["needle"].endswith(f"/{name}")]
        assert {each["kind"] for each in owners} == {kind}, owners
    assert machine.copies(run) == {}


def test_x11_fills_a_window_that_is_off_the_screen(machine):
    with x_server(machine, "Xvfb -fbdir /scratch -screen 0 640x480x24", 1):
        screen_and_focus = "cksum Xvfb_screen0 && xdpyinfo -display :1 | grep focus:"
        before = machine.output(screen_and_focus)
        with machine.holding("-c x11 --size 700000", "DISPLAY=:1") as run:
            assert machine.output(screen_and_focus) == before
            assert machine.copies(run)["x11"] >= 2 * run["stamps"]["x11"]
            assert machine.copies_in_process(run, machine.pid_of("x11")) == 0
        assert "0 children" in machine.output("xwininfo -display :1 -root -children")
    assert machine.copies(run) == {}


def test_stamps_outlive_their_client_in_the_exa_server(machine):
    with (
        x_server(machine, "Xvfb -screen 0 640x480x24", 2),
        x_server(machine, "env DISPLAY=:2 Xephyr -fakexa -screen 640x480x24", 3) as xephyr,
    ):
        run = machine.seed("-c x11 -c ram --size 3MiB", "DISPLAY=:3")
        result = machine.scan(run)
    assert [each["channel"] for each in result["needles"]] == ["x11"]
    assert {each["form"] for each in result["findings"]} == {"pixels"}
    assert all(xephyr.pid in each["owner"]["pids"] for each in result["findings"])
    assert f"Xephyr (pid {xephyr.pid}) heap" in [each["label"] for each in result["owners"]]
    # EXA's cache is the part of Xephyr's shared frame buffer that lies below the screen.
    assert sum(each["count"] for each in result["owners"] if each["kind"] == "shm") > 10_000
    assert machine.copies(run) == {}


def test_wayland_buffers_are_in_the_compositor_until_their_client_ends(machine):
    with machine.server(WESTON, "test -S $XDG_RUNTIME_DIR/lab") as weston:
        maps = f"cat /proc/{weston.pid}/maps"
        with machine.holding("-c wayland --size 1000000", "WAYLAND_DISPLAY=lab") as run:
            assert machine.copies(run) == run["stamps"]
            assert "memfd:memaudit-wayland" in machine.output(maps)
        assert machine.copies(run) == {}


def test_a_crash_leaves_audio_in_posix_segments_until_they_are_unlinked(machine):
    machine.output("echo enable-memfd=no >posix.conf")
    posix = "PULSE_CLIENTCONFIG=posix.conf"
    with pulseaudio(machine, "--enable-memfd=no"):
        servers_own = machine.output("ls /dev/shm")
        tidy = machine.seed("-c pulse", posix)
        assert machine.output("ls /dev/shm") == servers_own
        # No client may follow this one: each clears away the segments of the dead.
        crashed = machine.seed("-c pulse --crash", posix)
    machine.output(f"cd /dev/shm && rm {' '.join(servers_own.split())}")
    (owner,) = machine.scan(crashed)["owners"]
    assert (owner["kind"], owner["count"]) == ("shm", crashed["stamps"]["pulse"])
    assert "pulse-shm" in owner["label"]
    assert machine.copies(tidy) == {}
    machine.output("rm /dev/shm/pulse-shm-*")
    assert machine.copies(crashed) == {}


def test_audio_over_memfd_is_silent_and_goes_with_its_server(machine):
    recorder = "parec -d speakers.monitor --latency-msec=200 >/shared/speakers"
    with pulseaudio(machine), machine.server(recorder, "test -s /shared/speakers"):
        run = machine.seed("-c pulse --crash")
        assert machine.output("pactl list short sinks | cut -f2") == "speakers\n"
        assert machine.output("pactl get-default-sink") == "speakers\n"
    assert set((machine.guest.shared / "speakers").read_bytes()) == {0}
    assert machine.copies(run) == {}


def test_the_null_sink_goes_even_if_the_command_is_killed(machine):
    sinks = "pactl list short sinks | grep -q memaudit"
    with pulseaudio(machine):
        with machine.server("memaudit seed -c pulse --size 64MiB", sinks):
            pass
        machine.wait_until(f"! {sinks}")
        assert machine.output("pactl list short sinks | cut -f2") == "speakers\n"


def test_a_server_that_loads_no_modules_gets_no_audio(machine):
    with pulseaudio(machine, "--disallow-module-loading"):
        records = machine.output("ls -R /var/lib/memaudit")
        refusal = machine.run("memaudit seed -c pulse").check(2)
    assert "refused a null sink" in refusal.stderr
    assert machine.output("ls -R /var/lib/memaudit") == records
