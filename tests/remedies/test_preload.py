import os
import subprocess
import sys
from pathlib import Path

import pytest

from memaudit.remedies.private.preload import scrub_library

pytestmark = pytest.mark.slow

BUSY_PROGRAM = """
import hashlib, json, subprocess, time
from concurrent.futures import ThreadPoolExecutor

def work(number):
    text = bytearray()
    for piece in range(3000):
        text += json.dumps({"n": [number] * (piece % 50)}).encode()
    time.sleep(0.05)
    sorted_text = subprocess.run(["sort"], input=text, capture_output=True).stdout
    return hashlib.sha256(sorted_text).hexdigest()

print(*ThreadPoolExecutor(4).map(work, range(8)))
"""
COROUTINE = """
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>
static ucontext_t caller, coroutine;
static void nap(void) { sleep(0); }
static void call(void) { int kept = 1234; swapcontext(&caller, &coroutine); printf("%d", kept); }
int main(void) {
    char stack[65536];
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, nap, 0);
    call();
}
"""


def output(command, **variables):
    environment = os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout.decode()


def test_dropped_secrets_are_cleared_and_live_ones_kept(tmp_path):
    probe = tmp_path / "probe"
    output(["cc", "-O0", "-w", "-pthread", "-o", probe, Path(__file__).with_name("scrub_probe.c")])
    plain, scrubbed = (
        dict(map(str.split, output([probe], LD_PRELOAD=library).splitlines()[1:]))
        for library in ("", scrub_library())
    )
    assert len(plain) == 10
    assert "0" not in plain.values()
    assert scrubbed == {name: n if name.startswith("live") else "0" for name, n in plain.items()}


def test_a_threaded_program_computes_the_same():
    command = [sys.executable, "-c", BUSY_PROGRAM]
    assert output(command, LD_PRELOAD=scrub_library(), PYTHONMALLOC="malloc") == output(command)


def test_a_coroutine_on_a_local_array_keeps_the_frames_below_it(tmp_path):
    (tmp_path / "coroutine.c").write_text(COROUTINE)
    output(["cc", "-O0", "-o", tmp_path / "coroutine", tmp_path / "coroutine.c"])
    assert output([tmp_path / "coroutine"], LD_PRELOAD=scrub_library()) == "1234"
