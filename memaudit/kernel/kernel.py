"""One kernel, as a drgn Program with what the rest of memaudit needs around it."""

from functools import cached_property, lru_cache
from pathlib import Path

import drgn

from memaudit.errors import UnavailableError, UnreadableError
from memaudit.kernel.btf import Btf
from memaudit.kernel.damage import Damage
from memaudit.kernel.finders import register_btf
from memaudit.kernel.kallsyms import Symbols, load_symbols
from memaudit.kernel.memory import Memory
from memaudit.kernel.notes import Note
from memaudit.kernel.paging import WORD_MASK

_CPU_LIMIT = 8192


class Kernel:
    def __init__(self, memory: Memory, note: Note, vmlinux: Path | None = None) -> None:
        self.memory = memory
        self.note = note
        self.release = note.release
        self.damage = Damage()
        self.program = _empty_program(memory, note)
        self.find_symbol = lru_cache(None)(self._find_symbol)
        self.type = lru_cache(None)(self.program.type)
        self.offset = lru_cache(None)(self._offset)
        if vmlinux:
            self._load_debug_information(vmlinux)
        else:
            self.program.register_symbol_finder("kallsyms", self.symbols, enable_index=0)
            register_btf(self.program, self.btf)

    @cached_property
    def symbols(self) -> Symbols:
        return load_symbols(self.memory, self.note)

    @cached_property
    def btf(self) -> Btf:
        start, end = self.find_symbol("__start_BTF"), self.find_symbol("__stop_BTF")
        if start is None or end is None:
            raise UnreadableError(
                "it was built without BTF or CONFIG_KALLSYMS_ALL: "
                "give its debug information with --vmlinux FILE"
            )
        return Btf(self.memory.read(start, end - start))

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
        address, kind = pointer.value_(), pointer.type_
        return [
            drgn.Object(self.program, kind, (address + offset) & WORD_MASK)
            for offset in self._cpu_offsets
        ]

    @cached_property
    def node_count(self) -> int:
        has_numa = self.find_symbol("nr_node_ids")
        return min(int(self.program["nr_node_ids"]), _CPU_LIMIT) if has_numa else 1

    @cached_property
    def _cpu_offsets(self) -> list[int]:
        offsets = self.find_symbol("__per_cpu_offset")
        if offsets is None:
            return [0]
        count = min(int(self.program["nr_cpu_ids"]), _CPU_LIMIT)
        return list(self.memory.words(offsets, count).tolist())

    def _find_symbol(self, name: str) -> int | None:
        return next((symbol.address for symbol in self.program.symbols(name)), None)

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
        known = ("_stext", "init_uts_ns", "swapper_pg_dir")
        if any(
            self.find_symbol(name) not in (self.note[f"SYMBOL({name})"], None) for name in known
        ):
            raise UnreadableError(f"{vmlinux} is from another build")


def _empty_program(memory: Memory, note: Note) -> drgn.Program:
    flags = drgn.PlatformFlags.IS_64_BIT | drgn.PlatformFlags.IS_LITTLE_ENDIAN
    program = drgn.Program(drgn.Platform(memory.paging.architecture, flags))
    program.set_linux_kernel_custom(note.text, is_live=False)
    program.add_memory_segment(0, WORD_MASK, lambda address, size, *_: memory.read(address, size))
    return program
