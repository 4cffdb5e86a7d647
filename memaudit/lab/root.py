"""Which of this machine's folders a guest sees, and the settings that its init reads."""

import os
import shlex
import shutil
import site
import sys
import sysconfig
from pathlib import Path

import memaudit
from memaudit.lab.cache import cache_folder
from memaudit.lab.debian import package_layer
from memaudit.lab.initramfs import GUEST_FILES
from memaudit.lab.kernels import Kernel
from memaudit.lab.lime import build_lime
from memaudit.lab.spec import GuestSpec

_SYSTEM = ("usr", "etc", "var", "opt", "tmp", "bin", "sbin", "lib", "lib64")
# Each top-level folder is exported by itself, so that the first four never are.
_GUESTS_OWN = {"proc", "sys", "dev", "run", "boot", "shared", "scratch", ".lab"}
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Emulated SSSE3, AVX and AVX2 hash at less than half the speed of plain instructions.
_WITHOUT_VECTORS = "~0x1000020000000000:~0x20"


def exported_folders(spec: GuestSpec) -> dict[str, Path]:
    """By their 9p tags, which stay the same from one start to the next."""
    return {
        f"host{number}": folder
        for number, folder in enumerate(_top_level(spec))
        if not folder.is_symlink()
    }


def write_control_files(control: Path, spec: GuestSpec, kernel: Kernel, boot: Path) -> None:
    for name in ("agent", "lab-agent.service"):
        shutil.copyfile(GUEST_FILES / name, control / name)
    packages = [*spec.packages, *(("systemd", "systemd-sysv") if spec.init == "systemd" else ())]
    layer = f"/new{in_guest(package_layer(packages))}" if packages else "/none"
    links = {each.name: each.readlink() for each in _top_level(spec) if each.is_symlink()}
    links |= {f"boot/{each.name}-{kernel.release}": in_guest(each) for each in boot.iterdir()}
    configuration = kernel.root / f"boot/config-{kernel.release}"
    if configuration.is_file():
        shutil.copyfile(configuration, control / "config")
        links[f"boot/{configuration.name}"] = Path("/.lab/control/config")
    if spec.lime:
        shutil.copyfile(build_lime(kernel), control / "lime.ko")
    overlays = [["overlay", tag, path.name] for tag, path in exported_folders(spec).items()]
    symlinks = [["ln", "-sfn", str(target), name] for name, target in links.items()]
    (control / "settings").write_text(
        _assignments(release=kernel.release, init=spec.init, layer=layer)
        + f"exports() {{ {'; '.join(map(shlex.join, overlays))}; }}\n"
        + f"links() {{ {'; '.join(map(shlex.join, symlinks))}; }}\n"
    )
    (control / "environment").write_text(f"set -a\n{_environment(spec)}set +a\ncd /scratch\n")


def _environment(spec: GuestSpec) -> str:
    path = os.pathsep.join([sysconfig.get_path("scripts"), _SYSTEM_PATH, "/.lab/bin"])
    variables = _assignments(PATH=path, HOME="/root", USER="root", LANG="C.UTF-8", SHELL="/bin/sh")
    if Path(memaudit.__file__).is_relative_to(site.getusersitepackages()):
        base = site.getuserbase()
        variables += _assignments(PYTHONUSERBASE=base, PATH=f"{base}/bin:{path}")
    if spec.accel == "tcg":
        variables += _assignments(OPENSSL_ia32cap=_WITHOUT_VECTORS)
    return variables


def in_guest(cached: Path) -> Path:
    return "/.lab/cache" / cached.relative_to(cache_folder())


def _assignments(**values: str) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def _top_level(spec: GuestSpec) -> list[Path]:
    python = map(Path, (sys.executable, sys.prefix, sys.base_prefix, memaudit.__file__))
    wanted = [*python, *spec.exports]
    paths = [form for each in wanted for form in (each.absolute(), each.resolve())]
    names = {*_SYSTEM, *(name for path in paths for name in path.parts[1:2])} - _GUESTS_OWN
    return [Path("/", name) for name in sorted(names) if Path("/", name).is_dir()]
