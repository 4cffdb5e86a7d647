"""Notice a command that passes its work to a program that was already running."""

import ipaddress
import os
import re
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from memaudit.text import decode_name

# Programs reach these whatever they do with a secret.
_SYSTEM_SERVICES = re.compile(
    r"nscd|/systemd/|/dev/log|/sss/|/pulse/|pipewire-|at-spi|\.ICE-unix|system_bus_socket|ibus"
)
# A second instance of a desktop program finds the first through these.
_DESKTOP = re.compile(r"\.X11-unix|wayland-|/bus$|dbus-")
_DNS_PORT = 53
_TCP_LISTEN = "0A"


def handoff_doubt(pid: int, address: bytes, traced: Collection[int]) -> str | None:
    """`address` is the sockaddr that `pid` is connecting to."""
    name, listeners = _listeners(address)
    if not listeners or _SYSTEM_SERVICES.search(name) or listeners & set(_sockets_of(traced)):
        return None
    if not _DESKTOP.search(name):
        return f"the command talked to a program at {name}, which was not inspected"
    if twin := _other_instance(pid, traced):
        return f"the command may have handed off to its running instance, pid {twin}"
    return None


def _listeners(address: bytes) -> tuple[str, set[str]]:
    """The local sockets that could answer, by inode."""
    family = int.from_bytes(address[:2], "little")
    if family == socket.AF_UNIX:
        path = address[2:]
        path = b"@" + path[1:].rstrip(b"\0") if path[:1] == b"\0" else path.partition(b"\0")[0]
        rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
        # Either side may have used a relative path.
        last = path.rpartition(b"/")[2]
        found = (
            r[6] for r in rows if len(r) == 8 and r[7].rstrip(b"@").rpartition(b"/")[2] == last
        )
        return decode_name(path), {inode.decode() for inode in found}
    packed = {socket.AF_INET: address[4:8], socket.AF_INET6: address[8:24]}.get(family)  # type: ignore[call-overload]
    port = int.from_bytes(address[2:4], "big")
    with suppress(ValueError):
        host = ipaddress.ip_address(packed)
        host = getattr(host, "ipv4_mapped", None) or host
        if (host.is_loopback or host.is_unspecified) and port != _DNS_PORT:
            return f"{host} port {port}", set(_tcp_listeners(port))
    return "", set()


def _tcp_listeners(port: int) -> Iterator[str]:
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == _TCP_LISTEN and row[1].endswith(f":{port:04X}"):
                yield row[9]


def _sockets_of(pids: Collection[int]) -> Iterator[str]:
    for pid in pids:
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    yield from re.findall(r"^socket:\[(\d+)", str(link.readlink()))


def _other_instance(pid: int, traced: Collection[int]) -> int | None:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            other = int(folder.name)
            if other not in (*traced, os.getpid()) and (folder / "exe").samefile(
                f"/proc/{pid}/exe"
            ):
                return other
    return None
