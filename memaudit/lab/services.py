"""What a guest needs before a channel can be seeded in it: a server, a device or a disk."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from memaudit import stamp
from memaudit.channels.plan import Step
from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.units import MIB

SESSION = "export XDG_RUNTIME_DIR=/run/session DISPLAY=:0 WAYLAND_DISPLAY=lab; "
"""Put before a command, so that it finds the servers."""

_SPARE_SWAP = 16 * MIB
_START_SECONDS = 120


@dataclass(frozen=True)
class _Service:
    start: str
    ready: str
    packages: tuple[str, ...] = ()
    qemu_arguments: tuple[str, ...] = ()


_SERVICES = {
    "x11": _Service(
        "Xvfb :0 -noreset -nolisten tcp -extension GLX -screen 0 640x480x24 -displayfd 3 3>/run/x",
        "test -s /run/x",
        ("xvfb",),
    ),
    "wayland": _Service(
        "weston --backend=headless-backend.so --use-pixman --shell=kiosk-shell.so --socket=lab",
        "test -S /run/session/lab",
        ("weston",),
    ),
    "pulse": _Service(
        "pulseaudio -n --exit-idle-time=-1 -L module-native-protocol-unix",
        "test -S /run/session/pulse/native",
        ("pulseaudio",),
    ),
    "drm": _Service("modprobe bochs", "test -e /dev/dri/card0", qemu_arguments=("-device", "VGA")),
    "swap": _Service("mkswap /dev/vdb && swapon /dev/vdb", "grep vdb /proc/swaps"),
}


def equipped(spec: GuestSpec, steps: Iterable[Step]) -> GuestSpec:
    """The swap disk, if there is one, is the first of the extra disks."""
    for step in steps:
        if service := _SERVICES.get(step.channel):
            spec = replace(
                spec,
                packages=[*spec.packages, *service.packages],
                qemu_arguments=[*spec.qemu_arguments, *service.qemu_arguments],
            )
        if step.channel == "swap":
            spec = replace(
                spec, disks=[step.stamps * stamp.SIZE // MIB * MIB + _SPARE_SWAP, *spec.disks]
            )
    return spec


def start_services(guest: Guest, steps: Iterable[Step]) -> None:
    """They keep running, as a desktop's servers outlive the programs that use them."""
    for service in (_SERVICES[step.channel] for step in steps if step.channel in _SERVICES):
        guest.spawn(f"{SESSION}mkdir -p -m 700 $XDG_RUNTIME_DIR; {service.start}")
        guest.output(f"{SESSION}until {service.ready}; do sleep 0.3; done", timeout=_START_SECONDS)
