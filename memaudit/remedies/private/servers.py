"""The session's own X and sound servers. They run inside it, and end with it."""

import os
import select
import stat
import struct
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from memaudit.audits.invoker import Invoker
from memaudit.errors import MemauditError
from memaudit.linux.tools import require_tool
from memaudit.remedies.private.overlay import RUNTIME

Environment = dict[str, str]

_START_SECONDS = 120
_SCREEN = "1280x720x24"
_ANY_ADDRESS = 0xFFFF
_LOG = RUNTIME / "servers.log"


def x_server(environment: Environment) -> list[str]:
    """A window on the host's display if there is one, and otherwise a screen that nobody sees."""
    if environment.get("DISPLAY"):
        return [require_tool("Xephyr", "xserver-xephyr"), "-resizeable", "-screen", _SCREEN]
    return [require_tool("Xvfb", "xvfb"), "-screen", "0", _SCREEN]


def host_sound_socket(environment: Environment) -> Path | None:
    named = environment.get("PULSE_SERVER", "").removeprefix("unix:")
    path = Path(named or f"{environment.get('XDG_RUNTIME_DIR', '')}/pulse/native")
    return path.resolve() if path.is_socket() else None


def start_x(user: Invoker, environment: Environment) -> Environment:
    """Returns the variables that lead to it."""
    sockets = Path("/tmp/.X11-unix")
    sockets.mkdir(exist_ok=True)
    sockets.chmod(0o777 | stat.S_ISVTX)
    # Its abstract socket is open to the host's users, so it asks for a cookie.
    authority = RUNTIME / "Xauthority"
    fields = (b"", b"", b"MIT-MAGIC-COOKIE-1", os.urandom(16))
    entry = b"".join(struct.pack(">H", len(each)) + each for each in fields)
    authority.write_bytes(struct.pack(">H", _ANY_ADDRESS) + entry)
    reader, writer = os.pipe()
    options = ["-auth", str(authority), "-nolisten", "tcp", "-noreset", "-displayfd", str(writer)]
    _spawn([*x_server(environment), *options], user, environment, [writer])
    os.close(writer)
    with os.fdopen(reader) as announced:
        ready = select.select([announced], [], [], _START_SECONDS)[0]
        if not (number := ready and announced.readline().strip()):
            raise _failure("X")
    return {"DISPLAY": f":{number}", "XAUTHORITY": str(authority)}


def start_sound(user: Invoker, environment: Environment, host: Path | None) -> Environment:
    """It plays through the `host` server, or else into nothing."""
    socket = RUNTIME / "sound"
    command = [
        require_tool("pulseaudio", "pulseaudio"), "-n", "--exit-idle-time=-1", "--use-pid-file=no",
        "-L", f"module-tunnel-sink-new server='unix:{host}'" if host else "module-null-sink",
        "-L", f"module-native-protocol-unix socket={socket}",
    ]  # fmt: skip
    server = _spawn(command, user, environment)
    deadline = time.monotonic() + _START_SECONDS
    while not socket.exists():
        if server.poll() is not None or time.monotonic() > deadline:
            raise _failure("sound")
        time.sleep(0.02)
    return {"PULSE_SERVER": f"unix:{socket}"}


def _spawn(
    command: list[str], user: Invoker, environment: Environment, pass_fds: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    with _LOG.open("wb") as log:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pass_fds,
            preexec_fn=user.become,
        )


def _failure(kind: str) -> MemauditError:
    complaint = " ".join(_LOG.read_text(errors="replace").split())[-300:]
    return MemauditError(f"the session's {kind} server did not start: {complaint or 'no answer'}")
