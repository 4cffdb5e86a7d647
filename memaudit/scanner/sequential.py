"""Cut one pass over a source into windows, through a single buffer."""

from collections.abc import Iterator

from memaudit.buffer import LockedBuffer
from memaudit.images.source import Source
from memaudit.ranges import PAGE_SIZE
from memaudit.scanner.window import Window


class PassBuffer:
    """Room for one block, and before it for what the last block left over."""

    def __init__(self, block_size: int, reach: int) -> None:
        self._reach = reach
        self._room = -(-2 * reach // PAGE_SIZE) * PAGE_SIZE
        self.memory = LockedBuffer(self._room + block_size)
        self._leftover = LockedBuffer(2 * reach)

    def windows(self, source: Source) -> Iterator[Window]:
        view, room, reach = self.memory.view, self._room, self._reach
        # The last `kept` bytes before `end` are left over, and `pending` of them are unscanned.
        end = kept = pending = 0
        with self.memory, self._leftover:
            for block in source.read_pass(view[room:]):
                if block.start != end:
                    yield from self._finish(end, kept, pending)
                    kept = pending = 0
                view[room - kept : room] = self._leftover.view[:kept]
                data = view[room - kept : room + block.size]
                start = kept - pending
                stop = max(start, len(data) - reach)
                yield Window(block.start - kept, data, start, stop)
                end, kept, pending = block.end, min(len(data), 2 * reach), len(data) - stop
                self._leftover.view[:kept] = data[-kept:]
            yield from self._finish(end, kept, pending)

    def _finish(self, end: int, kept: int, pending: int) -> Iterator[Window]:
        if pending:
            yield Window(end - kept, self._leftover.view[:kept], kept - pending, kept)
