"""A kernel's BTF and kallsyms as a Volatility 3 symbol table (ISF). Volatility is not imported."""

import base64
import re
from pathlib import Path
from typing import Any

import msgspec

from memaudit import __version__
from memaudit.errors import UnavailableError
from memaudit.files import write_atomically
from memaudit.kernel.btf import COMPOUNDS, ENUMS, QUALIFIERS, Btf, Kind, Record
from memaudit.kernel.damage import DAMAGE
from memaudit.kernel.finders import VARIABLE_TYPES
from memaudit.kernel.kernel import Kernel

Json = dict[str, Any]

_BANNER_LIMIT = 1024
_VOID = {"kind": "base", "name": "void"}
_DECLARATION = re.compile(r"(struct )?([\w ]+?) ?(\*?)(?:\[(\d*)\])?")
# The variables that Volatility's own plugins expect a symbol table to give types for.
_PLUGIN_VARIABLES = {
    "_etext": "char []", "_text": "char []", "bpf_kallsyms": "struct list_head",
    "cap_last_cap": "int", "ftrace_list_end": "struct ftrace_ops",
    "ftrace_mod_maps": "struct list_head", "ftrace_ops_list": "struct ftrace_ops *",
    "ftrace_ops_trampoline_list": "struct list_head", "idt_table": "struct gate_struct [256]",
    "init_files": "struct files_struct", "init_mm": "struct mm_struct", "init_net": "struct net",
    "init_pid_ns": "struct pid_namespace", "keyboard_notifier_list": "struct atomic_notifier_head",
    "log_buf": "char *", "log_buf_len": "unsigned int", "max_pfn": "unsigned long",
    "mod_tree": "struct mod_tree_root", "module_kset": "struct kset *",
    "modules": "struct list_head", "net_namespace_list": "struct list_head",
    "prb": "struct printk_ringbuffer *", "prog_idr": "struct idr",
    "socket_file_ops": "struct file_operations",
    "sockfs_dentry_operations": "struct dentry_operations", "tty_drivers": "struct list_head",
    "vmemmap_base": "unsigned long",
}  # fmt: skip
# Volatility knows the integer types by GCC's names, and needs these whether or not BTF has them.
_BASE_TYPES = {
    "void": ("void", 0, False), "pointer": ("int", 8, False), "char": ("char", 1, True),
    "unsigned char": ("char", 1, False), "int": ("int", 4, True), "unsigned int": ("int", 4, False),
    "unsigned long": ("int", 8, False), "long unsigned int": ("int", 8, False),
}  # fmt: skip


def write_symbol_table(kernel: Kernel, folder: Path) -> Path:
    try:
        table = _symbol_table(kernel)
    except DAMAGE:
        raise UnavailableError(
            f"the types or symbols of Linux {kernel.release} are damaged"
        ) from None
    # The release comes from the image, so it must not choose the folder.
    path = folder / f"linux-{re.sub(r'[^A-Za-z0-9.+_-]', '_', kernel.release)[:64]}.json"
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode(table))
    return path


def _symbol_table(kernel: Kernel) -> Json:
    if kernel.find_symbol("linux_banner") is None:
        raise UnavailableError(
            f"Linux {kernel.release} lists only its functions (no CONFIG_KALLSYMS_ALL): "
            "make a symbol table from its debug information with dwarf2json"
        )
    types = _Types(kernel.btf)
    user_types, enums = types.user_types(), types.enums()
    return {
        "metadata": {
            "format": "6.2.0",
            "producer": {"name": "memaudit", "version": re.sub(r"\.?[a-z].*", "", __version__)},
            "linux": {"symbols": [], "types": []},
        },
        "base_types": types.base_types(),
        "user_types": user_types | _time_keeper(user_types),
        "enums": enums,
        "symbols": _symbols(kernel),
    }


def _symbols(kernel: Kernel) -> Json:
    """At their link-time addresses. Per-CPU offsets are the same wherever the kernel lies."""
    slide = kernel.note.get("KERNELOFFSET")
    symbols: Json = {}
    for name, address in kernel.symbols:
        symbols.setdefault(name, {"address": address - slide if address >> 63 else address})
    banner = kernel.memory.string(kernel.symbol("linux_banner"), _BANNER_LIMIT) + b"\0"
    declared = {"linux_banner": f"char [{len(banner)}]", "tk_core": "struct tk_core"}
    for name, declaration in (VARIABLE_TYPES | _PLUGIN_VARIABLES | declared).items():
        if name in symbols:
            symbols[name]["type"] = _declared_type(declaration)
    symbols["linux_banner"]["constant_data"] = base64.b64encode(banner).decode()
    return symbols


def _time_keeper(user_types: Json) -> Json:
    """The type of `tk_core`, from which Volatility takes the boot time. It had no name at first."""
    matches = (
        each for each in user_types.values() if each["fields"].keys() >= {"seq", "timekeeper"}
    )
    fields = {"timekeeper": {"offset": 8, "type": _declared_type("struct timekeeper")}}
    size = 8 + user_types["timekeeper"]["size"]
    return {"tk_core": next(matches, {"kind": "struct", "size": size, "fields": fields})}


def _declared_type(declaration: str) -> Json:
    parts = _DECLARATION.fullmatch(declaration)
    assert parts
    is_struct, name, is_pointer, count = parts.groups()
    found: Json = {"kind": "struct" if is_struct else "base", "name": name}
    if is_pointer:
        found = {"kind": "pointer", "subtype": found}
    return found if count is None else {"kind": "array", "count": int(count or 0), "subtype": found}


class _Types:
    def __init__(self, btf: Btf) -> None:
        self._btf = btf
        self._references: dict[int, Json] = {}
        self._records = {number: btf[number] for number in btf.numbers([*COMPOUNDS, *ENUMS])}
        self._names = self._choose_names()

    def base_types(self) -> Json:
        found = dict(_BASE_TYPES)
        for record in map(self._btf.__getitem__, self._btf.numbers([Kind.INT, Kind.FLOAT])):
            is_signed = record.kind == Kind.FLOAT or record.is_signed
            found.setdefault(record.name, (_base_kind(record), record.size_or_type, is_signed))
        return {
            name: {"kind": kind, "size": size, "signed": is_signed, "endian": "little"}
            for name, (kind, size, is_signed) in found.items()
        }

    def user_types(self) -> Json:
        return {
            self._names[number]: {
                "kind": record.kind.name.lower(),
                "size": record.size_or_type,
                "fields": self._fields(record),
            }
            for number, record in self._records.items()
            if record.kind in COMPOUNDS
        }

    def enums(self) -> Json:
        bases = {1: "unsigned char", 2: "short unsigned int", 8: "long unsigned int"}
        return {
            self._names[number]: {
                "size": record.size_or_type,
                "base": bases.get(
                    record.size_or_type, "int" if record.is_signed else "unsigned int"
                ),
                "constants": self._btf.enumerators(record),
            }
            for number, record in self._records.items()
            if record.kind in ENUMS
        }

    def _choose_names(self) -> dict[int, str]:
        """A type with no tag takes its typedef's name. Of namesakes, the first keeps the name."""
        aliases: dict[int, str] = {}
        for record in map(self._btf.__getitem__, self._btf.numbers([Kind.TYPEDEF])):
            aliases.setdefault(record.size_or_type, record.name)
        numbers: dict[str, int] = {}
        for number, record in sorted(self._records.items(), key=lambda item: not item[1].name):
            name = record.name or aliases.get(number)
            numbers[f"unnamed_{number:x}" if not name or name in numbers else name] = number
        return {number: name for name, number in numbers.items()}

    def _fields(self, record: Record) -> Json:
        fields = {}
        for position, member in enumerate(self._btf.members(record)):
            field: Json = {"offset": member.bit_offset // 8, "type": self._reference(member.type)}
            if member.bit_size:
                # Volatility reads the whole underlying integer, so start where that does.
                unit = 8 * (self._size(member.type) or 1)
                first, position_in_unit = divmod(member.bit_offset, unit)
                bits = {"bit_position": position_in_unit, "bit_length": member.bit_size}
                field["offset"] = first * unit // 8
                field["type"] = {"kind": "bitfield", "type": field["type"], **bits}
            if not member.name:
                if field["type"]["kind"] not in ("struct", "union"):
                    continue
                field["anonymous"] = True
            fields[member.name or f"unnamed_field_{position}"] = field
        return fields

    def _size(self, number: int) -> int:
        record = self._btf[number]
        is_alias = record.kind in (*QUALIFIERS, Kind.TYPEDEF)
        return self._size(record.size_or_type) if is_alias else record.size_or_type

    def _reference(self, number: int) -> Json:
        if number not in self._references:
            self._references[number] = self._refer(number, self._btf[number])
        return self._references[number]

    def _refer(self, number: int, record: Record) -> Json:
        match record.kind:
            case Kind.INT | Kind.FLOAT:
                return {"kind": "base", "name": record.name}
            case Kind.POINTER:
                return {"kind": "pointer", "subtype": self._reference(record.size_or_type)}
            case Kind.ARRAY:
                element, _, count = record.words
                return {"kind": "array", "count": count, "subtype": self._reference(element)}
            case Kind.STRUCT | Kind.UNION:
                return {"kind": record.kind.name.lower(), "name": self._names[number]}
            case Kind.ENUM | Kind.ENUM64:
                return {"kind": "enum", "name": self._names[number]}
            case Kind.FORWARD if defined := self._btf.find(record.name, COMPOUNDS):
                return self._reference(defined)
            case Kind.PROTOTYPE:
                return {"kind": "function"}
            case kind if kind in (*QUALIFIERS, Kind.TYPEDEF):
                return self._reference(record.size_or_type)
        return _VOID


def _base_kind(record: Record) -> str:
    if record.kind == Kind.FLOAT:
        return "float"
    if record.is_bool:
        return "bool"
    return "char" if record.size_or_type == 1 else "int"
