"""QEMU's command line."""

from collections.abc import Iterator
from pathlib import Path

from memaudit.lab.cache import cache_folder, cached
from memaudit.lab.debian import Archive
from memaudit.lab.kernels import Kernel
from memaudit.lab.root import exported_folders
from memaudit.lab.spec import GuestSpec
from memaudit.linux.tools import require_tool

# With a thread for each emulated CPU, one can run stale code as Linux patches itself, and panic.
ACCELERATORS = {"tcg": "tcg,thread=single", "kvm": "kvm"}
# Emulation copies a byte at a time for `rep movsb`, which these two features would invite.
_CPU = {"tcg": "max,la57=off,erms=off,fsrm=off", "kvm": "host"}
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=0 mitigations=off cryptomgr.notests no_timer_check "
    "tsc=reliable nowatchdog rcupdate.rcu_expedited=1 edd=off"
)


def qemu_command(
    spec: GuestSpec, kernel: Kernel, initramfs: Path, folder: Path, agent: int, monitor: int
) -> list[str]:
    """`agent` and `monitor` are the descriptors of connected sockets."""
    return [
        require_tool("setpriv", "util-linux"), "--pdeathsig", "KILL",
        require_tool("qemu-system-x86_64", "qemu-system-x86"),
        "-nodefaults", "-no-user-config", "-display", "none", "-nic", "none",
        "-machine", "q35,sata=off,smbus=off,i8042=off,vmport=off",
        "-accel", ACCELERATORS[spec.accel],
        "-cpu", ",".join(filter(None, [_CPU[spec.accel], spec.cpu_flags])),
        "-smp", str(spec.cpus), "-m", f"{spec.memory}B",
        "-kernel", str(kernel.image), "-initrd", str(initramfs),
        "-append", f"{_KERNEL_OPTIONS} {spec.append}".strip(),
        "-chardev", f"file,id=console,append=on,path={_escaped(folder / 'console.log')}",
        "-serial", "chardev:console",
        "-chardev", f"socket,id=monitor,fd={monitor}", "-mon", "monitor,mode=control",
        "-qmp", f"unix:{_escaped(folder / 'qmp')},server=on,wait=off",
        "-chardev", f"socket,id=agent,fd={agent}",
        "-device", "virtio-serial-pci,max_ports=2",
        "-device", "virtserialport,chardev=agent,name=agent",
        *_disks(spec, folder),
        *_shares(spec, kernel, folder),
        *_board(spec, folder),
        *spec.qemu_arguments,
    ]  # fmt: skip


def disk_paths(spec: GuestSpec, folder: Path) -> list[Path]:
    """The guest's own disk, then those of the spec."""
    return [
        disk if isinstance(disk, Path) else folder / f"disk{number}"
        for number, disk in enumerate([spec.disk_size, *spec.disks])
    ]


def _disks(spec: GuestSpec, folder: Path) -> Iterator[str]:
    for number, path in enumerate(disk_paths(spec, folder)):
        yield from ("-drive", f"if=none,id=d{number},format=raw,cache=unsafe,file={_escaped(path)}")
        yield from ("-device", f"virtio-blk-pci,drive=d{number},num-queues=1")


def _shares(spec: GuestSpec, kernel: Kernel, folder: Path) -> Iterator[str]:
    writable = {"control": folder / "control", "shared": folder / "shared"}
    read_only = exported_folders(spec) | {"cache": cache_folder(), "modules": kernel.modules}
    for tag, path in (writable | read_only).items():
        access = "readonly=on" if tag in read_only else "readonly=off"
        options = f"security_model=none,multidevs=remap,{access}"
        yield from ("-fsdev", f"local,id={tag},{options},path={_escaped(path)}")
        yield from ("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}")


def _board(spec: GuestSpec, folder: Path) -> Iterator[str]:
    if spec.memory_file:
        backend = f"id=ram,size={spec.memory},share=on,mem-path={_escaped(folder / 'memory')}"
        yield from ("-object", f"memory-backend-file,{backend}", "-machine", "memory-backend=ram")
    if spec.firmware == "ovmf":
        ovmf = cached("ovmf", lambda root: Archive("bookworm").unpack(["ovmf"], root))
        yield from ("-bios", str(ovmf / "usr/share/ovmf/OVMF.fd"))


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")
