"""The kernel's lists and trees, walked so that no pointer can cause a loop or end the job.

drgn's helpers trust what they read. Ours yield what can still be reached, and count the rest.
"""

import struct
from collections.abc import Callable, Iterable, Iterator

import drgn

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.ranges import PAGE_SIZE

_NODE_LIMIT = 4_000_000
_TWO_WORDS = struct.Struct("<QQ")
_XARRAY_SLOTS = 64


def list_nodes(kernel: Kernel, head: int) -> Iterator[int]:
    """A `list_head`. Each node must point back, and a broken list is tried from its other end."""
    seen: set[int] = set()
    for is_backward in (False, True):
        ahead, behind = (1, 0) if is_backward else (0, 1)
        with kernel.damage.tolerated("list"):
            previous, node = head, _two_words(kernel, head)[ahead]
            while node != head and not (is_backward and node in seen):
                links = _two_words(kernel, node)
                if links[behind] != previous or node in seen or len(seen) > _NODE_LIMIT:
                    raise UnreadableError("a list is broken")
                seen.add(node)
                yield node
                previous, node = node, links[ahead]
            return


def list_entries(
    kernel: Kernel, head: drgn.Object, type_name: str, member: str
) -> Iterator[drgn.Object]:
    for node in list_nodes(kernel, address_of(head)):
        yield kernel.container(type_name, member, node)


def chain(kernel: Kernel, first: drgn.IntegerLike, link_offset: int = 0) -> Iterator[int]:
    """A singly linked list. It ends at NULL, or at the odd value that ends an `hlist_nulls`."""
    return _reachable(kernel, int(first), lambda node: [kernel.memory.word(node + link_offset)])


def tree_entries(
    kernel: Kernel, root: drgn.Object, type_name: str, member: str
) -> Iterator[drgn.Object]:
    """An `rb_root`, in no particular order."""
    for node in _reachable(kernel, int(root.rb_node), lambda node: _two_words(kernel, node + 8)):
        yield kernel.container(type_name, member, node)


def xarray_load(kernel: Kernel, xarray: drgn.Object, index: int) -> int | None:
    """The pointer stored at an index, also if it is one entry for many."""
    entry, bits = int(xarray.xa_head), 0
    for depth in range(11):
        if entry & 3 != 2:
            break
        node = kernel.at("xa_node", entry - 2)
        shift = int(node.shift)
        bits = bits if depth else shift + 6
        entry = int(node.slots[(index >> shift) % _XARRAY_SLOTS])
        if entry & 3 == 2 and entry >> 2 < _XARRAY_SLOTS:
            entry = int(node.slots[entry >> 2])
    return entry if entry and not entry & 3 and not index >> bits else None


def xarray_entries(kernel: Kernel, xarray: drgn.Object) -> Iterator[int]:
    """Every pointer stored in it."""

    def children(entry: int) -> list[int]:
        if entry & 3 != 2 or entry < PAGE_SIZE:
            return []
        slots = address_of(kernel.at("xa_node", entry - 2).slots)
        return list(kernel.memory.words(slots, _XARRAY_SLOTS).tolist())

    return (each for each in _reachable(kernel, int(xarray.xa_head), children) if not each & 3)


def address_of(value: drgn.Object) -> int:
    return int(value.address_of_())


def _reachable(kernel: Kernel, first: int, links: Callable[[int], Iterable[int]]) -> Iterator[int]:
    seen: set[int] = set()
    waiting = [first]
    while waiting and len(seen) < _NODE_LIMIT:
        node = waiting.pop()
        if node and not node & 1 and node not in seen:
            seen.add(node)
            with kernel.damage.tolerated("list"):
                waiting += links(node)
                yield node


def _two_words(kernel: Kernel, address: int) -> tuple[int, ...]:
    return _TWO_WORDS.unpack(kernel.memory.read(address, _TWO_WORDS.size))
