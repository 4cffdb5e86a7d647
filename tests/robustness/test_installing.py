"""The package as users get it, run from outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from memaudit.lab.debian import Archive, package_layer
from tests.docs.pages import ROOT, commands

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
PACKAGES = "python3-venv,sudo,git,ca-certificates,passwd,zsh,fish"
MAIN_JOB = """
set -e
memaudit seed lifetime --size 64KiB
memaudit seed -c stdout --size 64KiB >image
memaudit scan image --rules all --record --html page.html || test $? = 1
memaudit report --format csv | grep stdout
memaudit verify --scope process --canary stdin -- cat >/dev/null || test $? = 1
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as pip would."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_the_data_and_only_our_package(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"memaudit"}
        archive.extractall(tmp_path / "site")
    for folder in ("stamps", "rules", "collectors", "reports"):
        shipped = tmp_path / "site/memaudit/data" / folder
        assert {path.name for path in shipped.rglob("*")} == {
            path.name for path in (ROOT / folder).rglob("*")
        }
    script = f'memaudit() {{ PYTHONPATH=site "{sys.executable}" -m memaudit "$@"; }}\n{MAIN_JOB}'
    subprocess.run(["bash", "-c", script], cwd=tmp_path, check=True)


def index_settings():
    """This machine's package index, for pip and uv in another root."""
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    indexes = re.findall(r"\.index-url='(.*)'", listing)[-1:]
    pip = "".join(f"index-url = {each}\n" for each in indexes)
    uv = "".join(f'index-url = "{each}"\n' for each in indexes)
    return f"[global]\ncert = {CERTIFICATES}\n{pip}", uv


@pytest.mark.extended
@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_it_installs_in_a_clean_debian_root(wheel, tmp_path, suite):
    """By the README, and from a wheel and a git URL with pip and uv. Then three shells complete."""
    given = tmp_path / "given"
    given.mkdir()
    subprocess.run(["git", "clone", "--quiet", ROOT, given / "checkout"], check=True)
    for each in (wheel, Path(__file__).with_name("clean_root.sh")):
        shutil.copy(each, given)
    readme = [line for line in commands("README.md") if "/opt/memaudit" in line]
    pip, uv = index_settings()
    texts = {"readme.sh": "\n".join(readme), "job.sh": MAIN_JOB, "pip.conf": pip, "uv.toml": uv}
    for name, text in texts.items():
        (given / name).write_text(text)
    hooks = [
        "copy-in given /",
        *(f"upload {each} {each}" for each in ("/etc/hosts", CERTIFICATES)),
        'cd "$1" && install -Dm644 given/uv.toml etc/uv/uv.toml && cp given/pip.conf etc',
        'chroot "$1" env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin sh /given/clean_root.sh',
    ]
    mmdebstrap = [
        shutil.which("mmdebstrap") or package_layer(["mmdebstrap"]) / "usr/bin/mmdebstrap",
        *("--mode=unshare", "--format=null", "--variant=essential", f"--include={PACKAGES}"),
        *(f"--customize-hook={each}" for each in hooks),
    ]
    mirror = Archive(suite)._sources()[0][0]
    subprocess.run([*mmdebstrap, suite, "/dev/null", mirror], cwd=tmp_path, check=True)
