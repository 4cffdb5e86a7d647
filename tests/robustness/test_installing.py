"""The package as users get it, run from outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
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


@pytest.mark.extended
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_pip_installs_it_in_a_new_environment(wheel, tmp_path, origin):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    source = wheel if origin == "wheel" else f"git+file://{ROOT}"
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", source], check=True)
    subprocess.run(["bash", "-c", f". venv/bin/activate\n{MAIN_JOB}"], cwd=tmp_path, check=True)
