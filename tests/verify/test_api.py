import gc
import gzip
import subprocess
from pathlib import Path

import pytest

import memaudit
from tests import builders

SECRET = "Zq3kP0vN8xWb1LmT"


def test_scan_gives_the_result_object(tmp_path):
    image = tmp_path / "image"
    image.write_bytes(builders.stamps(5) + SECRET.encode("utf-16le") + b"\xff\xfe\xfd12345678")
    result = memaudit.scan(image, secrets=[SECRET, b"\xff\xfe\xfd12345678"])
    assert isinstance(result, memaudit.Result)
    assert [needle.copies for needle in result.needles] == [5, 1, 1]
    with pytest.raises(memaudit.MemauditError, match="too short"):
        memaudit.scan(image, secrets="short")


def test_scans_leave_no_descriptor_open(tmp_path):
    def open_after_a_scan():
        memaudit.scan(tmp_path / "image", secrets=SECRET, rules="shadow")
        gc.collect()
        return len(list(Path("/proc/self/fd").iterdir()))

    (tmp_path / "image").write_bytes(gzip.compress(builders.stamps(5)))
    assert open_after_a_scan() == open_after_a_scan()


def test_the_fixture_tells_a_leaky_command_from_a_tidy_one(assert_no_trace, vault, tmp_path):
    (tmp_path / "key").write_text(SECRET)
    command = [vault, f"file={tmp_path / 'key'}"]
    assert assert_no_trace([*command, "wipe"], secrets=SECRET).command.exit_status == 7
    with pytest.raises(pytest.fail.Exception, match=r"secret-1: 1 in vault") as failure:
        assert_no_trace(command, secrets=SECRET)
    assert SECRET not in str(failure.value)
    with pytest.raises(pytest.fail.Exception, match="inconclusive"):
        assert_no_trace([vault, "none"], canary="stdin")


def test_the_fixture_takes_a_pid(assert_no_trace):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["cat"], bufsize=0, env={"KEY": SECRET}, **pipes) as holder:
        try:
            # Its mappings change until it has started.
            holder.stdin.write(b"?")
            holder.stdout.read(1)
            assert_no_trace(holder.pid, secrets="some-other-Secret")
            with pytest.raises(pytest.fail.Exception, match="stack"):
                assert_no_trace(holder.pid, secrets=SECRET)
        finally:
            holder.kill()


def test_an_error_fails_the_test_with_no_traceback_to_show_its_arguments(assert_no_trace):
    with pytest.raises(pytest.fail.Exception, match="no-such-program") as failure:
        assert_no_trace(["./no-such-program"], secrets=SECRET)
    assert (failure.value.pytrace, failure.value.__context__) == (False, None)


def test_a_process_whose_first_thread_has_ended_is_still_read(vault):
    command = [vault, f"arg={SECRET}", "leave-thread"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert memaudit.scan(pid=holder.pid, secrets=SECRET).needles[0].copies == 1
        finally:
            holder.kill()
