"""The few variables that owners cannot do without, for kernels whose kallsyms has only code.

Debian built its arm64 kernels that way (no CONFIG_KALLSYMS_ALL) up to 6.1.
"""

from contextlib import suppress
from itertools import islice

import drgn
import numpy as np

from memaudit.errors import UnreadableError
from memaudit.kernel.btf import SIGNATURE, Btf, Kind, blob_size
from memaudit.kernel.memory import IMAGE_LIMIT, Memory
from memaudit.kernel.notes import Note
from memaudit.ranges import PAGE_SIZE, Range
from memaudit.units import MIB

_DATA_REACH = 4 * MIB
_CANDIDATE_LIMIT = 64


def find_btf(memory: Memory, note: Note) -> Btf | None:
    """It lies in read-only data, between the kernel's text and its variables."""
    start = note["SYMBOL(_stext)"]
    where = Range(start, min(note["SYMBOL(init_uts_ns)"], start + IMAGE_LIMIT))
    for address in islice(memory.search(where, SIGNATURE), _CANDIDATE_LIMIT):
        with suppress(UnreadableError):
            btf = Btf(memory.read(address, blob_size(memory.read(address, 24))))
            if btf.find("task_struct", [Kind.STRUCT]):
                return btf
    return None


def find_init_task(memory: Memory, note: Note, program: drgn.Program) -> int | None:
    """The one task that is its own parent."""
    task = program.type("struct task_struct")
    for name in memory.search(_variables(note), b"swapper"):
        address = name - drgn.offsetof(task, "comm")
        with suppress(UnreadableError):
            if memory.word(address + drgn.offsetof(task, "real_parent")) == address:
                return int(address)
    return None


def find_cpu_offsets(memory: Memory, note: Note, program: drgn.Program) -> list[int]:
    """The array whose first entry moves the run queue of CPU 0 out of the kernel's image."""
    if not program.type("struct rq").has_member("cpu"):
        return [0]
    queue = program["init_task"].se.cfs_rq.rq.read_()
    variables = _variables(note)

    def leads_to_queue(first: int, cpu: int, offset: int) -> bool:
        with suppress(UnreadableError):
            moved = drgn.Object(program, queue.type_, int(queue) - first + offset)
            return bool(moved.cpu == cpu)
        return False

    arrays = []
    for piece in variables.pieces(PAGE_SIZE):
        with suppress(UnreadableError):
            words = memory.words(piece.start, piece.size // 8)
            origins = np.uint64(int(queue)) - words
            fits = (origins >= note["SYMBOL(_stext)"]) & (origins < variables.end)
            for index in np.flatnonzero(fits & (words % PAGE_SIZE == 0)).tolist():
                array = memory.words(piece.start + 8 * index, PAGE_SIZE // 8).tolist()
                count = 1
                while count < len(array) and leads_to_queue(array[0], count, array[count]):
                    count += 1
                arrays.append(array[:count])
    # The array's own tail looks like a shorter one.
    longest = {tuple(array) for array in arrays if len(array) == max(map(len, arrays))}
    if len(longest) != 1:
        raise UnreadableError("its per-CPU memory cannot be found")
    return list(longest.pop())


def _variables(note: Note) -> Range:
    known = note["SYMBOL(init_uts_ns)"] & -PAGE_SIZE
    return Range(known - _DATA_REACH, known + _DATA_REACH)
