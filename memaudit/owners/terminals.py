"""What was typed at terminals or shown on them. Their buffers are rings that nothing wipes."""

from collections import defaultdict
from collections.abc import Iterator

import drgn

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.walks import address_of, chain
from memaudit.owners.claims import Claim
from memaudit.owners.tasks import Process, Tasks, held_by
from memaudit.units import MIB

_BUFFER_LIMIT = 4 * MIB
_N_TTY = 0


def terminal_claims(kernel: Kernel, tasks: Tasks) -> Iterator[Claim]:
    users: dict[int, set[Process]] = defaultdict(set)
    for file, processes in tasks.files_released_by("tty_release"):
        with kernel.damage.tolerated("terminal"):
            tty = kernel.at("tty_file_private", int(file.private_data)).tty
            # The two ends of a pseudo-terminal are one terminal to its user.
            for end in filter(None, (int(tty), int(tty.link))):
                users[end] |= processes
    for address, processes in users.items():
        with kernel.damage.tolerated("terminal"):
            tty = kernel.at("tty_struct", address)
            yield _claim(kernel, processes, _name(kernel, tty), list(_buffers(kernel, tty)))
    if kernel.find_symbol("vc_cons"):
        for number, console in enumerate(kernel.program["vc_cons"], 1):
            with kernel.damage.tolerated("terminal"):
                if console.d and console.d.vc_screenbuf:
                    screen = int(console.d.vc_screenbuf), int(console.d.vc_screenbuf_size)
                    processes = users.get(int(console.d.port.tty), set())
                    yield _claim(kernel, processes, f"tty{number}", [screen])


def _claim(
    kernel: Kernel, processes: set[Process], name: str, buffers: list[tuple[int, int]]
) -> Claim:
    if any(size > _BUFFER_LIMIT for _, size in buffers):
        raise UnreadableError("not a terminal's buffer")
    owner = held_by(processes, "tty", f"terminal {name}", path=f"/dev/{name}", allocated=True)
    return Claim.of_extents(owner, [at for each in buffers for at in kernel.memory.extents(*each)])


def _name(kernel: Kernel, tty: drgn.Object) -> str:
    name = kernel.memory.name(address_of(tty.name))
    return f"pts/{name[3:]}" if name.startswith(("ptm", "pts")) else name


def _buffers(kernel: Kernel, tty: drgn.Object) -> Iterator[tuple[int, int]]:
    """The address and size of each."""
    if tty.write_buf:
        yield int(tty.write_buf), int(tty.write_cnt)
    if tty.ldisc and tty.disc_data and tty.ldisc.ops.num == _N_TTY:
        yield int(tty.disc_data), drgn.sizeof(kernel.type("struct n_tty_data"))
    if tty.port:
        queue = tty.port.buf
        for address in (*chain(kernel, queue.head), *chain(kernel, queue.free.first)):
            buffer = kernel.at("tty_buffer", address)
            # Room for as many flags follows the characters, and may hold characters instead.
            yield address_of(buffer.data), 2 * int(buffer.size)
