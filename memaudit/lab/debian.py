"""Debian packages, verified by apt and unpacked without root. Nothing is installed."""

import os
import platform
import re
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from memaudit.errors import MemauditError, UnavailableError
from memaudit.lab.cache import cache_folder, cached, fingerprint, locked, log
from memaudit.linux.tools import run_tool

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_HOST_STATUS = Path("/var/lib/dpkg/status")
_INDEX_LIFE_SECONDS = 6 * 3600
_PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]+")


def host_suite() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "sid")


class Archive:
    """One suite for one architecture, with an apt state of its own."""

    def __init__(self, suite: str, architecture: str = "amd64") -> None:
        self.suite = suite
        self.architecture = architecture
        self._state = cache_folder() / f"apt-{suite}-{architecture}"

    def dependencies(self, package: str, prefix: str) -> list[str]:
        """The packages named `prefix`... that `package` needs, however indirectly."""
        listing = self._apt("apt-cache", "depends", "--important", package)
        direct = re.findall(rf"Depends: ({re.escape(prefix)}\S+)", listing)
        indirect = [each for name in direct for each in self.dependencies(name, prefix)]
        return sorted({*direct, *indirect})

    def unpack(self, packages: Iterable[str], root: Path) -> None:
        """Just these packages, without their dependencies."""
        with tempfile.TemporaryDirectory(dir=root) as downloads:
            self._apt("apt-get", "download", *packages, cwd=Path(downloads))
            _unpack_all(Path(downloads), root)

    def unpack_missing(self, packages: Iterable[str], root: Path) -> None:
        """Whatever installing these packages would add to this machine."""
        with tempfile.TemporaryDirectory(dir=root) as downloads:
            self._apt(
                "apt-get", "install", "--download-only", "--yes", "--no-install-recommends",
                "--no-upgrade", f"-oDir::State::status={_HOST_STATUS}",
                f"-oDir::Cache::archives={downloads}", "-oDir::Cache::pkgcache=", *packages,
            )  # fmt: skip
            _unpack_all(Path(downloads), root)

    def _apt(self, tool: str, *arguments: str, cwd: Path | None = None) -> str:
        settings = {
            "Dir::Etc::SourceList": self._state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::Etc::Preferences": "-",
            "Dir::Etc::PreferencesParts": "-",
            "Dir::State": self._state,
            "Dir::State::status": os.devnull,
            "Dir::Cache": self._state,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Cache::srcpkgcache": "srcpkgcache.bin",
            "APT::Architecture": self.architecture,
            "APT::Default-Release": "",
            "APT::Sandbox::User": "root",
            "Acquire::Retries": 3,
            "Debug::NoLocking": "true",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        options += ["-c", str(self._state / "apt.conf")]
        with locked(self._state.name):
            self._update(options)
            return run_tool(tool, *options, *arguments, package="apt", cwd=cwd)

    def _update(self, options: list[str]) -> None:
        updated = self._state / "updated"
        if updated.exists() and time.time() - updated.stat().st_mtime < _INDEX_LIFE_SECONDS:
            return
        (self._state / "lists/partial").mkdir(parents=True, exist_ok=True)
        # This machine's hooks would act on its own apt state.
        (self._state / "apt.conf").write_text("#clear APT::Update;\n")
        flags = f"[arch={self.architecture} target=Packages signed-by={_KEYRING}]"
        (self._state / "sources.list").write_text(
            "".join(f"deb {flags} {uri} {suite} main\n" for uri, suite in self._sources())
        )
        run_tool("apt-get", *options, "update", "--error-on=any", package="apt")
        updated.touch()

    def _sources(self) -> list[tuple[str, str]]:
        mirror = os.environ.get("MEMAUDIT_DEBIAN_MIRROR") or _configured_mirror(host_suite())
        if not mirror:
            raise UnavailableError(
                "apt knows no Debian mirror here: set MEMAUDIT_DEBIAN_MIRROR to the URL of one"
            )
        sources = [(mirror, self.suite)]
        security = _configured_mirror(f"{host_suite()}-security")
        if security and self.suite in ("bookworm", "trixie"):
            sources.append((security, f"{self.suite}-security"))
        return sources


def package_layer(packages: Iterable[str]) -> Path:
    """A tree that, laid over this machine's root, adds these packages. No install script runs."""
    names = sorted(packages)
    for name in names:
        if not _PACKAGE_NAME.fullmatch(name):
            raise MemauditError(f"{name!r} is not the name of a Debian package")

    def fill(root: Path) -> None:
        log.info("Fetching for the guest: %s", ", ".join(names))
        Archive(host_suite()).unpack_missing(names, root)

    return cached(f"layer-{fingerprint(names, _HOST_STATUS.read_bytes())}", fill)


def fetch_busybox(architecture: str = "amd64") -> Path:
    root = cached(
        f"busybox-{architecture}",
        lambda root: Archive("bookworm", architecture).unpack(["busybox-static"], root),
    )
    return root / "usr/bin/busybox"


def _configured_mirror(suite: str) -> str | None:
    if platform.freedesktop_os_release()["ID"] != "debian":
        return None
    uris = run_tool(
        "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)",
        f"Release: {suite}", "Component: main", package="apt",
    ).split()  # fmt: skip
    # Other vendors name their suites after Debian's.
    return min(uris, key=lambda uri: not Path(uri).name.startswith("debian"), default=None)


def _unpack_all(downloads: Path, root: Path) -> None:
    # Older packages put files in /lib and /bin, which are links into /usr on the running system.
    for name in ("bin", "sbin", "lib", "lib64"):
        if not (root / name).is_symlink():
            (root / "usr" / name).mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(f"usr/{name}")
    pipeline = 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink --no-same-owner'
    for package in sorted(downloads.glob("*.deb")):
        run_tool("bash", "-o", "pipefail", "-c", pipeline, package, package="bash", cwd=root)
    # A set-user-ID program has no business in a cache.
    run_tool("find", root, "-type", "f", "-perm", "/6000", "-exec", "chmod", "ug-s", "{}", "+",
             package="findutils")  # fmt: skip
