"""Data queued on sockets, and the pages that senders fill and keep."""

import ipaddress
import socket
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import drgn
import numpy as np

from memaudit.errors import UnreadableError
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import PageArray
from memaudit.kernel.walks import address_of, chain, list_nodes, tree_entries
from memaudit.owners.claims import Claim, Extent, page_extent
from memaudit.owners.tasks import Process, Tasks, held_by
from memaudit.text import decode_name
from memaudit.units import MIB

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_PROTOCOLS = {socket.IPPROTO_TCP: "TCP", socket.IPPROTO_UDP: "UDP"}
_FAMILIES: dict[int, str] = {
    socket.AF_UNIX: "Unix",
    socket.AF_NETLINK: "netlink",
    socket.AF_PACKET: "packet",
}
# TCP states. In the last two the kernel keeps only a stub, which has no queues.
_LISTEN, _TIME_WAIT, _NEW_SYN_RECV = 10, 6, 12
_BUFFER_LIMIT = 4 * MIB
_UNIX_NAME_LIMIT = 110


class Sockets:
    def __init__(self, kernel: Kernel, array: PageArray, tasks: Tasks) -> None:
        self._kernel = kernel
        self._array = array
        self._tasks = tasks

    def queued(self) -> Iterator[Claim]:
        for address, processes in self._sockets().items():
            with self._kernel.damage.tolerated("socket"):
                sock = self._kernel.at("sock", address)
                protocol = _protocol(sock)
                extents = []
                for packet in self._packets(sock, protocol):
                    with self._kernel.damage.tolerated("socket buffer"):
                        extents += self._extents(packet)
                if extents:
                    what, detail = f"{protocol} socket", self._endpoints(sock)
                    owner = held_by(processes, "socket", what, allocated=True, detail=detail)
                    yield Claim.of_extents(owner, extents)

    def already_sent(self) -> Iterator[Claim]:
        """Each thread fills one block with what it sends, and keeps it until it is full."""
        for process, task in self._tasks.threads:
            with self._kernel.damage.tolerated("socket buffer"):
                block = task.task_frag.read_()
                if block.page:
                    what = "socket data, already sent"
                    owner = held_by([process], "socket", what, allocated=False)
                    yield Claim.of_extents(owner, [self._in_page(block.page, 0, block.size)])

    def _sockets(self) -> dict[int, set[Process]]:
        kernel = self._kernel
        users: dict[int, set[Process]] = defaultdict(set)
        for file, processes in self._tasks.files_released_by("sock_close"):
            with kernel.damage.tolerated("socket"):
                sock = kernel.at("socket", int(file.private_data)).sk.read_()
                for each in (int(sock), *self._not_yet_accepted(sock)):
                    users[each] |= processes
        with kernel.damage.tolerated("socket"):
            for orphan in self._tcp_connections():
                users.setdefault(orphan, set())
        return users

    def _not_yet_accepted(self, sock: drgn.Object) -> list[int]:
        kernel = self._kernel
        if _common(sock).skc_state != _LISTEN:
            return []
        if _protocol(sock) == "Unix":
            return [int(each.sk) for each in self._queue(sock.sk_receive_queue)]
        if _protocol(sock) != "TCP":
            return []
        first = kernel.at("inet_connection_sock", int(sock)).icsk_accept_queue.rskq_accept_head
        requests = chain(kernel, first, kernel.offset("request_sock", "dl_next"))
        return [int(kernel.at("request_sock", each).sk) for each in requests]

    def _tcp_connections(self) -> Iterator[int]:
        """These include sockets that were closed with data still to send."""
        kernel = self._kernel
        if not kernel.find_symbol("tcp_hashinfo"):
            return
        table = kernel.program["tcp_hashinfo"]
        buckets = kernel.memory.words(int(table.ehash), int(table.ehash_mask) + 1)
        for first in buckets[np.flatnonzero(buckets & 1 == 0)].tolist():
            for node in chain(kernel, first):
                common = kernel.container("sock_common", "skc_nulls_node", node)
                if int(common.skc_state) not in (_TIME_WAIT, _NEW_SYN_RECV):
                    yield int(common)

    def _packets(self, sock: drgn.Object, protocol: str) -> Iterator[drgn.Object]:
        kernel = self._kernel
        for queue in (sock.sk_receive_queue, sock.sk_write_queue, sock.sk_error_queue):
            yield from self._queue(queue)
        yield from self._chain(sock.sk_backlog.head)
        if protocol == "UDP":
            yield from self._queue(kernel.at("udp_sock", int(sock)).reader_queue)
        elif protocol == "TCP":
            for tree in (sock.tcp_rtx_queue, kernel.at("tcp_sock", int(sock)).out_of_order_queue):
                yield from tree_entries(kernel, tree, "sk_buff", "rbnode")

    def _queue(self, head: drgn.Object) -> Iterator[drgn.Object]:
        # Some kinds of socket leave the queues that they do not use as zeros.
        if head.qlen:
            for node in list_nodes(self._kernel, address_of(head)):
                yield self._kernel.at("sk_buff", node)

    def _chain(self, first: drgn.Object) -> Iterator[drgn.Object]:
        return (self._kernel.at("sk_buff", each) for each in chain(self._kernel, first))

    def _extents(self, packet: drgn.Object) -> list[Extent]:
        extents = []
        for part in (packet, *self._chain(self._shared_info(packet).frag_list)):
            if not part.tail <= part.end <= _BUFFER_LIMIT:
                raise UnreadableError("not a packet")
            extents += self._kernel.memory.extents(int(part.head), int(part.tail))
            info = self._shared_info(part)
            extents += map(self._fragment, islice(info.frags, int(info.nr_frags)))
        return extents

    def _shared_info(self, packet: drgn.Object) -> drgn.Object:
        return self._kernel.at("skb_shared_info", int(packet.head) + int(packet.end))

    def _fragment(self, fragment: drgn.Object) -> Extent:
        if hasattr(fragment, "netmem"):
            return self._in_page(fragment.netmem, int(fragment.offset), fragment.len)
        return self._in_page(fragment.bv_page, int(fragment.bv_offset), fragment.bv_len)

    def _in_page(self, page: drgn.Object, offset: int, size: drgn.Object) -> Extent:
        if offset + int(size) > _BUFFER_LIMIT:
            raise UnreadableError("not a part of a packet")
        return page_extent(self._array.physical(int(page)) + offset, int(size))

    def _endpoints(self, sock: drgn.Object) -> str | None:
        common = _common(sock)
        family = int(common.skc_family)
        if family == socket.AF_UNIX:
            own = self._kernel.at("unix_sock", int(sock))
            peer = self._kernel.at("unix_sock", int(own.peer))
            return self._unix_name(own) or (self._unix_name(peer) if peer else None) or "unnamed"
        if family not in _INTERNET:
            return None
        if family == socket.AF_INET:
            local, remote = common.skc_rcv_saddr, common.skc_daddr
        else:
            local, remote = common.skc_v6_rcv_saddr, common.skc_v6_daddr
        text = _endpoint(local, int(common.skc_num))
        port = socket.ntohs(int(common.skc_dport))
        return f"{text} <-> {_endpoint(remote, port)}" if port else text

    def _unix_name(self, sock: drgn.Object) -> str | None:
        if not sock.addr:
            return None
        size = min(int(sock.addr.len), _UNIX_NAME_LIMIT)
        name = self._kernel.memory.read(address_of(sock.addr.name), size)[2:]
        return decode_name(name.partition(b"\0")[0] or name.replace(b"\0", b"@"))


def _common(sock: drgn.Object) -> drgn.Object:
    return sock.member_("__sk_common")


def _protocol(sock: drgn.Object) -> str:
    family = int(_common(sock).skc_family)
    if family in _INTERNET and int(sock.sk_type) != socket.SOCK_RAW:
        return _PROTOCOLS.get(int(sock.sk_protocol), "IP")
    return _FAMILIES.get(family, "network")


def _endpoint(address: drgn.Object, port: int) -> str:
    host = ipaddress.ip_address(address.to_bytes_())
    return f"{host}:{port}" if host.version == 4 else f"[{host}]:{port}"
