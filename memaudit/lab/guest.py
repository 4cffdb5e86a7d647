"""A running guest. docs/lab.md describes what it looks like from inside."""

import compileall
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import memaudit
from memaudit.capture.monitor import Monitor
from memaudit.errors import MemauditError
from memaudit.lab.agent import DEFAULT_TIMEOUT, Agent, Command, GuestError, Job, Outcome
from memaudit.lab.initramfs import build_initramfs
from memaudit.lab.kernels import find_kernel
from memaudit.lab.qemu import disk_paths, qemu_command
from memaudit.lab.root import write_control_files
from memaudit.lab.spec import GuestSpec
from memaudit.linux.tools import run_tool


class Guest:
    """Boots on entry. On exit QEMU is killed, and the disk and the shared folder are deleted."""

    def __init__(self, spec: GuestSpec | None = None) -> None:
        self.spec = spec or GuestSpec()
        self.kernel = find_kernel(self.spec.kernel)
        self.initramfs = build_initramfs(self.kernel)
        self._power = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="memaudit-lab-"))
            )
            self.shared = self.folder / "shared"
            """/shared in the guest, which caches none of it."""
            self.disks = disk_paths(self.spec, self.folder)
            self.memory_file = self.folder / "memory"
            self.qmp_socket = self.folder / "qmp"
            """A second monitor, free for other programs."""
            self._agent = Agent(self.folder / "control", self._last_words)
            self._prepare()
            stack.callback(self.stop)
            self.start()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def run(
        self, command: Command, *, timeout: float = DEFAULT_TIMEOUT, stdin: bytes = b""
    ) -> Outcome:
        """Run as root in /scratch, and wait."""
        return self.spawn(command, stdin=stdin).finish(timeout)

    def output(self, command: Command, *, timeout: float = DEFAULT_TIMEOUT) -> str:
        """What a command that must succeed prints."""
        return self.run(command, timeout=timeout).check().stdout

    def spawn(self, command: Command, *, stdin: bytes = b"") -> Job:
        return self._agent.start(command, stdin)

    def qmp(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        return self._monitor.execute(name, arguments)

    def dump(self, path: Path, format: str = "elf") -> Path:
        """All of memory at one instant, taken from outside without disturbing it."""
        path.unlink(missing_ok=True)
        target = f"file:{path.absolute()}"
        self.qmp("dump-guest-memory", {"paging": False, "protocol": target, "format": format})
        path.chmod(0o600)
        return path

    def reset(self, *, sync: bool = True) -> None:
        """Press the reset button: RAM keeps its contents."""
        if sync:
            self.output("sync")
        # Held still, so that a dying kernel's last words are not taken for the next boot's.
        self.qmp("stop")
        self._old_console = len(self.console)
        self.qmp("system_reset")
        # QEMU answers before it has reset anything.
        self._agent.wait_until(
            lambda: self.qmp("query-status")["status"] == "prelaunch", DEFAULT_TIMEOUT, "its reset"
        )
        self.qmp("cont")
        self.wait_for_boot()

    def wait_for_boot(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait for the next boot, such as after `spawn("reboot")` or a kexec."""
        self._agent.wait_until(lambda: self._agent.boots > self._boots_seen, timeout, "it booted")
        self._boots_seen = self._agent.boots

    def wait_for_power_off(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise GuestError(f"the guest was still on after {timeout:g} s") from None
        self.stop()

    def stop(self) -> None:
        """Cut the power. What the guest has not synced is lost."""
        self._power.close()

    def kill(self) -> None:
        """Make every wait on this guest fail at once. Another thread may call this."""
        self._process.kill()

    def start(self, spec: GuestSpec | None = None) -> None:
        """Power on with the same disks and memory file, perhaps with other boot options."""
        self.stop()
        self.spec = spec or self.spec
        agent, agent_end = socket.socketpair()
        monitor, monitor_end = socket.socketpair()
        self._agent.attach(self._power.enter_context(agent))
        self._power.enter_context(monitor)
        with agent_end, monitor_end, (self.folder / "qemu.log").open("w") as log:
            ends = agent_end.fileno(), monitor_end.fileno()
            self._process = subprocess.Popen(
                qemu_command(self.spec, self.kernel, self.initramfs, self.folder, *ends),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=ends,
                start_new_session=True,
            )
        self._power.callback(self._process.wait)
        self._power.callback(self.kill)
        self._boots_seen = self._agent.boots
        self._old_console = len(self.console)
        try:
            self._monitor = Monitor(monitor)
        except MemauditError:
            raise GuestError(f"QEMU did not start: {self._last_words()}") from None
        self._power.callback(self._monitor.close)
        self.wait_for_boot()

    @property
    def console(self) -> str:
        return (self.folder / "console.log").read_text(errors="replace")

    def _prepare(self) -> None:
        self.shared.mkdir()
        self.shared.chmod(0o777)
        self._agent.control.mkdir()
        (self.folder / "console.log").touch()
        write_control_files(self._agent.control, self.spec, self.kernel, self.initramfs.parent)
        for path, size in zip(self.disks, [self.spec.disk_size, *self.spec.disks], strict=True):
            if isinstance(size, int):
                path.touch()
                os.truncate(path, size)
        # A sparse file is all zeros already, so the guest has nothing to initialise later.
        options = "assume_storage_prezeroed=1,nodiscard,root_owner=0:0"
        run_tool("mkfs.ext4", "-q", "-b4096", "-E", options, self.disks[0], package="e2fsprogs")
        # Compiling is many times slower under emulation.
        compileall.compile_dir(Path(memaudit.__file__).parent, quiet=2)

    def _last_words(self) -> str:
        """From QEMU if it has exited, and otherwise from the console."""
        console = self.console[self._old_console :]
        if (panic := console.find("Kernel panic")) >= 0:
            return " ".join(console[max(panic - 300, 0) : panic + 100].split())
        complaint = (self.folder / "qemu.log").read_text() if self._process.poll() else ""
        return " ".join((complaint or console)[-300:].split()) or "its console is empty"
