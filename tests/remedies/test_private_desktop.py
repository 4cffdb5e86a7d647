"""A private session on a desktop whose kernel erases nothing."""

import json

import pytest

from memaudit.lab.studies.counting import PACKAGES
from memaudit.units import MIB
from tests.remedies.outside import left, seed

pytestmark = pytest.mark.extended

WORK = "-c ram -c file -c tmpfs -c tcp -c unix -c x11 -c pulse --size 192KiB"
DESKTOP = """
export XDG_RUNTIME_DIR=/run/session; mkdir -p -m 700 $XDG_RUNTIME_DIR
setsid Xvfb :0 -noreset -extension GLX -screen 0 640x480x24 -displayfd 3 3>/run/x >/dev/null 2>&1 &
setsid pulseaudio -n --exit-idle-time=-1 -L module-null-sink -L module-native-protocol-unix \
    >/dev/null 2>&1 &
until [ -s /run/x ] && [ -S /run/session/pulse/native ]; do sleep 0.2; done
"""
ON_DESKTOP = "DISPLAY=:0 XDG_RUNTIME_DIR=/run/session"


@pytest.fixture(scope="module")
def guest(boot_for_module):
    return boot_for_module(memory=384 * MIB, packages=PACKAGES)


def test_a_session_leaves_none_of_what_the_same_work_leaves_without_it(guest):
    guest.output(DESKTOP)
    private = seed(guest, WORK, f"{ON_DESKTOP} memaudit private --x11 --audio --")
    assert left(guest, private) == {}
    assert left(guest, private, guest.disks[0]) == {}
    plain = seed(guest, WORK, ON_DESKTOP)
    assert set(left(guest, plain)) >= {"ram", "file", "tmpfs", "x11", "pulse"}


@pytest.mark.parametrize("how", ["stdin", "arg", "env:KEY", "file:key"])
def test_it_verifies_itself(guest, how):
    script = "'cat key - >copy 2>&1; echo $0 $KEY >>copy' {canary}"
    checked = guest.run(f"memaudit private --json --canary {how} -- sh -c {script}")
    assert json.loads(checked.check().stdout)["verdict"] == "clean"
