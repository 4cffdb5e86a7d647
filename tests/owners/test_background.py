import os
import time

import pytest

from memaudit.linux.background import in_background


def test_the_result_comes_from_another_process():
    with in_background(lambda: (os.getpid(), bytes(1 << 20))) as result:
        pid, data = result()
    assert pid != os.getpid()
    assert len(data) == 1 << 20


def test_work_that_dies_there_is_done_here():
    here = os.getpid()
    with in_background(lambda: here if os.getpid() == here else os._exit(1)) as result:
        assert result() == here


def test_work_that_nobody_waits_for_is_ended():
    reader, writer = os.pipe()
    with in_background(lambda: (os.write(writer, b"%d" % os.getpid()), time.sleep(600))):
        pid = int(os.read(reader, 20))
    os.close(reader)
    os.close(writer)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
