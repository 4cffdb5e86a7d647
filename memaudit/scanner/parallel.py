"""Scan a seekable source on every core. Processes, because the searches hold Python's lock."""

import faulthandler
import resource
import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import current_process, get_context

from memaudit.linux.this_process import end_with_parent, uninterrupted
from memaudit.ranges import Range
from memaudit.scanner.tally import Tally

ScanPart = Callable[[Range], Tally]

_scan_part: ScanPart


def scan_parts(parts: list[Range], fast: ScanPart, careful: ScanPart, jobs: int) -> Iterator[Tally]:
    """Each part's tally, in order.

    `fast` may map the file, and so dies of SIGBUS if the file shrinks. `careful` then takes
    over in this process, and reports what is gone.
    """
    if current_process().daemon:
        # Python lets such a process have no children.
        yield from map(careful, parts)
        return
    done = 0
    pool = ProcessPoolExecutor(jobs, get_context("fork"), _start_worker, (fast,))
    try:
        running: deque[Future[Tally]] = deque()
        for index in range(len(parts)):
            for part in parts[index + len(running) : index + 4 * jobs]:
                # The first one forks the workers, which have our handlers until they have started.
                with uninterrupted(signal.SIGINT, signal.SIGHUP):
                    running.append(pool.submit(_run, part))
            yield running.popleft().result()
            done += 1
    except BrokenProcessPool:
        yield from map(careful, parts[done:])
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(scan_part: ScanPart) -> None:
    global _scan_part
    _scan_part = scan_part
    end_with_parent(signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, signal.SIGHUP])
    # A core dump would write the memory under audit to disk.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()


def _run(part: Range) -> Tally:
    return _scan_part(part)
