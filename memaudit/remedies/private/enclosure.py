"""The session's first process, which builds its namespaces and holds them."""

import os
import resource
import signal
from dataclasses import dataclass
from pathlib import Path

import msgspec

from memaudit.audits.invoker import Invoker
from memaudit.linux.c import check, libc
from memaudit.remedies.private import servers
from memaudit.remedies.private.overlay import RUNTIME, enter_overlay

NEW_PID = 0x20000000
NAMESPACES = {"ipc": 0x08000000, "uts": 0x04000000, "mnt": 0x00020000}
HOST_VARIABLES = (
    "DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY", "PULSE_SERVER", "DBUS_SESSION_BUS_ADDRESS",
)  # fmt: skip
"""They lead to servers outside, which would keep what they are sent."""

_LIBRARY = RUNTIME / "scrub.so"


@dataclass(frozen=True, kw_only=True)
class Plan:
    user: Invoker
    keep: list[Path]
    x11: bool
    audio: bool
    library: Path | None

    @property
    def environment(self) -> servers.Environment:
        return {os.fsdecode(k): os.fsdecode(v) for k, v in self.user.environment.items()}


class Built(msgspec.Struct, tag=True):
    variables: dict[bytes, bytes]
    notes: list[str]


def forbid_core_dumps() -> None:
    # The kernel ignores a limit of 0 for dumps to a program, and takes 1 to mean none at all.
    resource.setrlimit(resource.RLIMIT_CORE, (1, 1))
    Path("/proc/self/coredump_filter").write_text("0")


def build(plan: Plan) -> Built:
    """Call it as process 1 of a new PID namespace."""
    environment = plan.environment
    library = plan.library and plan.library.read_bytes()
    speakers = servers.host_sound_socket(environment) if plan.audio else None
    forbid_core_dumps()
    check(libc.unshare(sum(NAMESPACES.values())), "new namespaces")
    notes = enter_overlay([*plan.keep, *filter(None, [speakers])])
    os.chown(RUNTIME, plan.user.uid, plan.user.gid)
    variables = {"XDG_RUNTIME_DIR": str(RUNTIME)}
    if library:
        _LIBRARY.write_bytes(library)
        variables["LD_PRELOAD"] = f"{_LIBRARY} {environment.get('LD_PRELOAD', '')}".strip()
    if plan.x11:
        variables |= servers.start_x(plan.user, environment | variables)
    if plan.audio:
        variables |= servers.start_sound(plan.user, environment | variables, speakers)
    # Orphans come to process 1; this has the kernel reap them.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    return Built({os.fsencode(k): os.fsencode(v) for k, v in variables.items()}, notes)
