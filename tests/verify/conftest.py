import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def vault(tmp_path_factory):
    program = tmp_path_factory.mktemp("vault") / "vault"
    source = Path(__file__).with_name("vault.c")
    subprocess.run(["cc", "-w", "-pthread", "-Wl,-z,now", "-o", program, source], check=True)
    return program
