"""The steps of an audit in a guest: seed, capture, and scan the image on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

from memaudit.capture.collectors import open_collector
from memaudit.capture.writer import write_image
from memaudit.channels.plan import expand, find_plan, load_plan
from memaudit.errors import MemauditError
from memaudit.files import write_atomically
from memaudit.images.sidecar import Sidecar
from memaudit.lab.cache import log
from memaudit.lab.guest import Guest
from memaudit.lab.services import SESSION, equipped, start_services
from memaudit.lab.spec import GuestSpec
from memaudit.render.html import write_page
from memaudit.result import Result
from memaudit.units import GIB, MIB, format_size

_SMALLEST_GUEST = 256 * MIB
_SECONDS_PER_GIB = 900
# Code that was first read from disk after seeding would take the very pages that were freed.
_WARM_UP = [sys.executable, "-c", "import memaudit.capture.collectors, memaudit.capture.writer"]


class GuestAudit:
    """Images, results and the run's record go to `folder`."""

    def __init__(self, guest: Guest, folder: Path, via: str) -> None:
        self.guest = guest
        self._folder = folder
        self._via = via
        self._timeout = _SECONDS_PER_GIB * max(1, guest.spec.memory / GIB)

    def seed(self, plan: Path) -> None:
        shutil.copyfile(plan, self.guest.shared / "plan.toml")
        self.guest.output(_WARM_UP)
        command = f"{SESSION}memaudit seed /shared/plan.toml >/dev/null"
        self.guest.output(command, timeout=self._timeout)

    def capture(self, name: str) -> Path:
        image = self._folder / f"{name}.lime"
        if self._via == "qemu":
            with open_collector("qemu", qmp=self.guest.qmp_socket) as source:
                write_image(source, image)
            return image
        command = ["memaudit", "capture", "--via", self._via, f"/shared/{image.name}"]
        self.guest.output(command, timeout=self._timeout)
        for path in (Sidecar.path_for(image), image):
            shutil.move(self.guest.shared / path.name, path)
        return image

    def scan(self, image: Path, *swap: Path) -> Result:
        """Against the guest's own record of the run, and not this machine's."""
        home = self._folder / "state"
        if not home.exists():
            self.guest.output("cp -r /var/lib/memaudit /shared/state")
            shutil.move(self.guest.shared / "state", home)
        scan = subprocess.run(
            [sys.executable, "-P", "-m", "memaudit.lab.examine", image, *swap],
            env=os.environ | {"MEMAUDIT_HOME": str(home)},
            capture_output=True,
        )
        if scan.returncode:
            complaint = scan.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise MemauditError(f"scanning {image} failed: {complaint or 'it was killed'}")
        write_atomically(image.with_suffix(".json"), msgspec.json.format(scan.stdout))
        return msgspec.json.decode(scan.stdout, type=Result)


def run_plan(plan_name: str, spec: GuestSpec, via: str, folder: Path, *, reboot: bool) -> Result:
    steps = expand(load_plan(plan_name).seed)
    if spec.memory < _SMALLEST_GUEST or spec.memory % MIB:
        raise MemauditError(
            f"--memory must be whole MiB, and {format_size(_SMALLEST_GUEST)} or more"
        )
    check_output_folder(folder)
    with boot(equipped(spec, steps)) as guest:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        start_services(guest, steps)
        audit = GuestAudit(guest, folder, via)
        log.info("Seeding %s", plan_name)
        audit.seed(find_plan(plan_name))
        if reboot:
            log.info("Rebooting warm")
            guest.reset()
        log.info("Capturing via %s", via)
        image = audit.capture("memory")
        swap = [folder / "swap.img" for step in steps if step.channel == "swap"]
        for path in swap:
            path.touch(0o600)
            shutil.copyfile(guest.disks[1], path)
        result = audit.scan(image, *swap)
    write_page([result], image.with_suffix(".html"))
    return result


def boot(spec: GuestSpec) -> Guest:
    guest = Guest(spec)
    log.info("Booting Linux %s", f"{guest.kernel.release} {spec.append}".strip())
    return guest


def check_output_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MemauditError(f"{folder} is in use: name a new or empty folder with --output")
