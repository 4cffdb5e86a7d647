"""Work that a forked copy of this process does meanwhile, on another core."""

import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from memaudit.linux.this_process import end_with_parent, fork

T = TypeVar("T")


@contextmanager
def in_background(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Yields the function that waits for the result, or does the work if the copy has failed."""
    reader, writer = os.pipe()

    def answer() -> bool:
        end_with_parent(signal.SIGKILL)
        pickle.dump(work(), theirs)
        theirs.close()
        return True

    def result() -> T:
        with suppress(EOFError, pickle.UnpicklingError):
            answered: T = pickle.load(ours)
            return answered
        return work()

    with os.fdopen(reader, "rb") as ours:
        with os.fdopen(writer, "wb") as theirs:
            pid = fork(answer)
        try:
            yield result
        finally:
            # A host program that ignores SIGCHLD has no child to wait for.
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
