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
    r"nscd|/systemd/|/dev/log|/sss/|/pulse/|pipewire-|at-spi|\.ICE-unix|system_bus_socket"
    r"|[/@]ibus\b"
)
# A second instance of a desktop program finds the first through these.
_DESKTOP = re.compile(r"\.X11-unix|wayland-|/bus$|dbus-")
_DNS_PORT = 53
# A TCP socket that listens, and a UDP one that is bound and has no peer.
_ANSWERING = {"tcp*": "0A", "udp*": "07"}


def handoff_doubt(pid: int, address: bytes, traced: Collection[int]) -> str | None:
    """`address` is the sockaddr that `pid` is connecting to."""
    name, listeners = _listeners(pid, address)
    if not listeners or _SYSTEM_SERVICES.search(name) or listeners & set(_sockets_of(traced)):
        return None
    if not _DESKTOP.search(name):
        return f"the command talked to a program at {name}, which was not inspected"
    if twin := _other_instance(pid, traced):
        return f"the command may have handed off to its running instance, pid {twin}"
    return None


def _listeners(pid: int, address: bytes) -> tuple[str, set[str]]:
    """The local sockets that could answer, by inode."""
    family = int.from_bytes(address[:2], "little")
    if family == socket.AF_UNIX:
        path = address[2:]
        path = b"@" + path[1:].rstrip(b"\0") if path[:1] == b"\0" else path.partition(b"\0")[0]
        return decode_name(path), _unix_listeners(pid, os.fsdecode(path))
    packed = {socket.AF_INET: address[4:8], socket.AF_INET6: address[8:24]}.get(family)  # type: ignore[call-overload]
    port = int.from_bytes(address[2:4], "big")
    with suppress(ValueError):
        host = ipaddress.ip_address(packed)
        host = getattr(host, "ipv4_mapped", None) or host
        if (host.is_loopback or host.is_unspecified) and port != _DNS_PORT:
            return f"{host} port {port}", set(_port_listeners(port))
    return "", set()


def _unix_listeners(pid: int, path: str) -> set[str]:
    lines = os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n")[1:]
    rows = (line.split(None, 7) for line in lines)
    bound = {row[6]: row[7].rstrip("@") for row in rows if len(row) == 8}
    target = os.path.realpath(Path(f"/proc/{pid}/cwd", path))
    # Either side may have used a relative path.
    names = {Path(path).name, Path(target).name}
    named = {inode for inode, each in bound.items() if Path(each).name in names}
    # The table lacks another namespace's sockets, and the later name of one that was renamed.
    with suppress(OSError):
        if not named and Path(target).is_socket():
            return {"unlisted"}
    return named


def _port_listeners(port: int) -> Iterator[str]:
    for pattern, state in _ANSWERING.items():
        for table in Path("/proc/net").glob(pattern):
            for row in map(str.split, table.read_text().splitlines()[1:]):
                if row[3] == state and row[1].endswith(f":{port:04X}"):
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
