"""Gives drgn the types, constants and variables that it would otherwise get from DWARF."""

from collections.abc import Callable
from functools import partial

import drgn

from memaudit.errors import UnreadableError
from memaudit.kernel.btf import COMPOUNDS, ENUMS, QUALIFIERS, Btf, Kind, Member, Record

FindSymbol = Callable[[str], int | None]

# BTF has no types for ordinary variables.
VARIABLE_TYPES = {
    "btf_modules": "struct list_head",
    "cached_stacks": "struct vm_struct *[2]",
    "hstates": "struct hstate []",
    "hugetlb_max_hstate": "int",
    "init_task": "struct task_struct",
    "iomem_resource": "struct resource",
    "node_data": "struct pglist_data *[]",
    "nr_cpu_ids": "unsigned int",
    "nr_vmap_nodes": "unsigned int",
    "tcp_hashinfo": "struct inet_hashinfo",
    "vc_cons": "struct vc [63]",
    "vmap_area_list": "struct list_head",
    "vmap_nodes": "struct vmap_node *",
}

_KINDS = {
    drgn.TypeKind.INT: (Kind.INT,),
    drgn.TypeKind.BOOL: (Kind.INT,),
    drgn.TypeKind.STRUCT: (Kind.STRUCT,),
    drgn.TypeKind.UNION: (Kind.UNION,),
    drgn.TypeKind.ENUM: ENUMS,
    drgn.TypeKind.TYPEDEF: (Kind.TYPEDEF,),
}
_MEMBER_LIMIT = 100_000


def register_btf(program: drgn.Program, btf: Btf, find_symbol: FindSymbol) -> None:
    types = register_types(program, "btf", btf)

    def find_object(
        program: drgn.Program, name: str, flags: drgn.FindObjectFlags, filename: str | None
    ) -> drgn.Object | None:
        if flags & drgn.FindObjectFlags.VARIABLE and name in VARIABLE_TYPES:
            if address := find_symbol(name):
                return drgn.Object(program, VARIABLE_TYPES[name], address=address)
        elif flags & drgn.FindObjectFlags.CONSTANT and (found := btf.find_enumerator(name)):
            return drgn.Object(program, types(found[0]), found[1])
        return None

    program.register_object_finder("btf", find_object, enable_index=0)


def register_types(program: drgn.Program, name: str, btf: Btf) -> Callable[[int], drgn.Type]:
    """Returns the function that gives a type by its number."""
    finder = _TypeFinder(program, btf)
    program.register_type_finder(name, finder.find_type, enable_index=-1)
    return finder.type


class _TypeFinder:
    def __init__(self, program: drgn.Program, btf: Btf) -> None:
        self._program = program
        self._btf = btf
        self._types: dict[int, drgn.Type] = {}
        self._member_counts: dict[int, int] = {}

    def find_type(
        self, program: drgn.Program, kinds: drgn.TypeKindSet, name: str, filename: str | None
    ) -> drgn.Type | None:
        number = self._btf.find(name, [each for kind in kinds for each in _KINDS.get(kind, ())])
        found = self.type(number) if number else None
        return found if found and found.kind in kinds else None

    def type(self, number: int) -> drgn.Type:
        if number not in self._types:
            self._types[number] = self._build(number, self._btf[number])
        return self._types[number]

    def _build(self, number: int, record: Record) -> drgn.Type:
        program, size = self._program, record.size_or_type
        match record.kind:
            case Kind.INT if record.is_bool:
                return program.bool_type(record.name, size)
            case Kind.INT:
                return program.int_type(record.name, size, record.is_signed)
            case Kind.POINTER:
                return program.pointer_type(self.type(record.size_or_type))
            case Kind.ARRAY:
                return program.array_type(self.type(record.words[0]), record.words[2])
            case Kind.TYPEDEF:
                return program.typedef_type(record.name, self.type(record.size_or_type))
            case kind if kind in QUALIFIERS:
                return self.type(record.size_or_type)
            case kind if kind in COMPOUNDS:
                return self._compound(number, record)
            case kind if kind in ENUMS:
                values = self._btf.enumerators(record).items()
                return program.enum_type(
                    record.name or None,
                    program.int_type("int", size, record.is_signed),
                    [drgn.TypeEnumerator(name, value) for name, value in values],
                )
            case Kind.FORWARD if defined := self._btf.find(record.name, COMPOUNDS):
                return self.type(defined)
        return program.void_type()

    def _compound(self, number: int, record: Record) -> drgn.Type:
        self._count_members(number)
        members = [
            drgn.TypeMember(partial(self._member, each), each.name or None, each.bit_offset)
            for each in self._btf.members(record)
        ]
        make = self._program.struct_type if record.kind == Kind.STRUCT else self._program.union_type
        return make(record.name or None, record.size_or_type, members)

    def _member(self, member: Member) -> drgn.Object | drgn.Type:
        found = self.type(member.type)
        if member.bit_size:
            return drgn.Object(self._program, found, bit_field_size=member.bit_size)
        return found

    def _count_members(self, number: int) -> int:
        """drgn flattens unnamed members in C, where a cycle in damaged BTF would crash it."""
        if number not in self._member_counts:
            self._member_counts[number] = _MEMBER_LIMIT
            record, count = self._btf[number], 1
            if record.kind in COMPOUNDS:
                members = self._btf.members(record)
                count += sum(1 if each.name else self._count_members(each.type) for each in members)
            elif record.kind in (*QUALIFIERS, Kind.TYPEDEF):
                count = self._count_members(record.size_or_type)
            self._member_counts[number] = count
        if self._member_counts[number] >= _MEMBER_LIMIT:
            raise UnreadableError("its type information (BTF) is damaged")
        return self._member_counts[number]
