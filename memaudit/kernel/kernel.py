"""One kernel, as a drgn Program with what the rest of memaudit needs around it."""

import os
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import drgn

from memaudit.errors import UnavailableError, UnreadableError
from memaudit.kernel import recovery
from memaudit.kernel.btf import Btf
from memaudit.kernel.damage import DAMAGE, Damage
from memaudit.kernel.finders import register_btf
from memaudit.kernel.kallsyms import Symbols, load_symbols
from memaudit.kernel.memory import Memory
from memaudit.kernel.notes import Note
from memaudit.kernel.paging import WORD_MASK

_CPU_LIMIT = 8192
_LANDMARKS = ("_stext", "init_uts_ns")


class Kernel:
    def __init__(self, memory: Memory, note: Note, vmlinux: Path | None = None) -> None:
        self.memory = memory
        self.note = note
        self.release = note.release
        self.damage = Damage()
        self.program = _empty_program(memory)
        self.find_symbol = lru_cache(None)(self._find_symbol)
        self.type = lru_cache(None)(self.program.type)
        self.offset = lru_cache(None)(self._offset)
        if vmlinux:
            # Only relocating DWARF needs this, and it takes 0.1 s to look for drgn's plugins.
            self.program.set_linux_kernel_custom(note.text, is_live=False)
        self.program.add_memory_segment(0, WORD_MASK, lambda at, size, *_: memory.read(at, size))
        if vmlinux:
            self._load_debug_information(vmlinux)
        else:
            self.program.register_symbol_finder("kallsyms", self.symbols, enable_index=0)
            register_btf(self.program, self.btf, self.find_symbol)

    @cached_property
    def symbols(self) -> Symbols:
        return load_symbols(self.memory, self.note)

    @cached_property
    def btf(self) -> Btf:
        start, end = self.find_symbol("__start_BTF"), self.find_symbol("__stop_BTF")
        with suppress(UnreadableError):
            if start and end:
                return Btf(self.memory.read(start, end - start))
            if found := recovery.find_btf(self.memory, self.note):
                return found
        raise UnreadableError(
            "it has no usable BTF: give its debug information with --vmlinux FILE"
        )

    def symbol(self, name: str) -> int:
        address = self.find_symbol(name)
        if address is None:
            raise UnreadableError(f"the kernel has no symbol {name}")
        return address

    def symbol_at(self, address: int) -> drgn.Symbol | None:
        try:
            return self.program.symbol(address)
        except LookupError:
            return None

    def constant(self, name: str) -> int | None:
        try:
            return int(self.program.constant(name))
        except LookupError:
            return None

    def at(self, type_name: str, address: drgn.IntegerLike) -> drgn.Object:
        """A pointer to the `struct type_name` at an address."""
        return drgn.Object(self.program, self.type(f"struct {type_name} *"), address)

    def container(self, type_name: str, member: str, address: int) -> drgn.Object:
        return self.at(type_name, address - self.offset(type_name, member))

    def per_cpu(self, pointer: drgn.Object) -> list[drgn.Object]:
        """Each CPU's own copy."""
        if not self._cpu_offsets:
            raise UnreadableError("per-CPU memory cannot be found")
        address, kind = pointer.value_(), pointer.type_
        return [
            drgn.Object(self.program, kind, (address + offset) & WORD_MASK)
            for offset in self._cpu_offsets
        ]

    @cached_property
    def nodes(self) -> list[int]:
        """The numbers of the NUMA nodes that are online."""
        size = min(self.note["SIZE(nodemask_t)"], _CPU_LIMIT // 8)
        online = self.memory.read(self.note["SYMBOL(node_online_map)"], size)
        return [node for node in range(8 * size) if online[node // 8] >> node % 8 & 1]

    @cached_property
    def _cpu_offsets(self) -> list[int]:
        """Empty if they cannot be found."""
        with suppress(*DAMAGE):
            if offsets := self.find_symbol("__per_cpu_offset"):
                count = min(int(self.program["nr_cpu_ids"]), _CPU_LIMIT)
                return list(self.memory.words(offsets, count).tolist())
            return recovery.find_cpu_offsets(self.memory, self.note, self.program)
        return []

    def _find_symbol(self, name: str) -> int | None:
        for symbol in self.program.symbols(name):
            return int(symbol.address)
        if name == "init_task":
            return recovery.find_init_task(self.memory, self.note, self.program)
        return self.note.get(f"SYMBOL({name})") or None

    def _offset(self, type_name: str, member: str) -> int:
        return int(drgn.offsetof(self.type(f"struct {type_name}"), member))

    def _load_debug_information(self, vmlinux: Path) -> None:
        vmlinux.open("rb").close()
        module = self.program.main_module("kernel", create=True)
        module.try_file(vmlinux, force=True)
        if module.wants_debug_file():
            raise UnavailableError(
                f"{vmlinux} has no debug information: give an unstripped vmlinux"
            )
        found = {
            symbol.name: symbol.address
            for name in _LANDMARKS
            for symbol in self.program.symbols(name)
        }
        if found != {name: self.note[f"SYMBOL({name})"] for name in _LANDMARKS}:
            raise UnreadableError(f"{vmlinux} is from another build")


def _empty_program(memory: Memory) -> drgn.Program:
    # Looking for plugins reads every installed package, and one might fetch symbols from afar.
    os.environ.setdefault("DRGN_DISABLE_PLUGINS", "*")
    flags = drgn.PlatformFlags.IS_64_BIT | drgn.PlatformFlags.IS_LITTLE_ENDIAN
    return drgn.Program(drgn.Platform(memory.paging.architecture, flags))
