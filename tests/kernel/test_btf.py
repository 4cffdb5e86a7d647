"""GCC writes the BTF here, and its own offsetof() gives the answers."""

import struct
import subprocess
from contextlib import suppress

import drgn
import pytest
from hypothesis import given

from memaudit.errors import UnreadableError
from memaudit.kernel.btf import SIGNATURE, Btf
from memaudit.kernel.damage import DAMAGE
from memaudit.kernel.finders import register_btf
from memaudit.units import MIB
from tests.kernel.mutations import damaged, memory_limit, seeded

MEMBERS = ["name", "next", "inner.low", "inner.high", "either", "or", "colour", "grid[2]", "call"]
SOURCE = f"""
#include <stddef.h>
#include <stdio.h>
typedef unsigned long word;
enum colour {{ RED, GREEN = 7 }};
struct sample {{
    char name[3];
    const struct sample *next;
    struct {{ short low; word high; }} inner;
    union {{ int either; struct {{ char pad; long or; }}; }};
    unsigned small : 3, large : 20;
    enum colour colour;
    int grid[4];
    int (*call)(int);
}} sample = {{.small = 5, .large = 70000, .colour = GREEN}};
int main(void) {{
    {"".join(f'printf("%zu ", offsetof(struct sample, {member}));' for member in MEMBERS)}
    for (size_t at = 0; at < sizeof sample; at++) printf("%02x", ((unsigned char *)&sample)[at]);
}}
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("btf")
    (folder / "sample.c").write_text(SOURCE)
    script = "gcc -gbtf -o sample sample.c && objcopy --dump-section .BTF=btf sample && ./sample"
    *offsets, value = subprocess.check_output(script, shell=True, cwd=folder, text=True).split()
    return (folder / "btf").read_bytes(), list(map(int, offsets)), bytes.fromhex(value)


def program_for(btf):
    program = drgn.Program(drgn.host_platform)
    register_btf(program, btf, lambda name: None)
    return program


def test_types_are_laid_out_as_the_compiler_says(compiled):
    blob, offsets, value = compiled
    program = program_for(Btf(blob))
    kind = program.type("struct sample")
    assert [drgn.offsetof(kind, member) for member in MEMBERS] == offsets
    sample = drgn.Object.from_bytes_(program, kind, value)
    assert (sample.small, sample.large, sample.colour) == (5, 70000, program["GREEN"])
    assert program["GREEN"] == 7
    with pytest.raises(LookupError):
        program.type("union sample")


def blob_of(words, strings):
    types = struct.pack(f"<{len(words)}I", *words)
    return (
        SIGNATURE
        + struct.pack("<5I", 24, 0, len(types), len(types), len(strings))
        + types
        + strings
    )


def test_a_structure_that_contains_itself_is_refused():
    program = program_for(Btf(blob_of([1, 4 << 24 | 1, 8, 0, 1, 0], b"\0loop\0")))
    with pytest.raises(UnreadableError):
        program.type("struct loop").has_member("anything")


def test_a_module_continues_the_numbers_and_strings_of_its_kernel():
    kernel = Btf(blob_of([1, 1 << 24, 4, 32], b"\0u32\0"))
    module = Btf(blob_of([5, 4 << 24 | 1, 8, 9, 1, 32], b"own\0field\0"), kernel)
    member = program_for(module).type("struct own").member("field")
    assert (member.offset, member.type.name) == (4, "u32")


def test_damaged_btf_is_refused_or_usable(compiled):
    @seeded
    @given(damaged(compiled[0]))
    def check(blob):
        with memory_limit(8 * MIB):
            try:
                program = program_for(Btf(blob))
            except UnreadableError:
                return
            with suppress(*DAMAGE):
                program["GREEN"]
            for member in MEMBERS:
                with suppress(*DAMAGE):
                    drgn.offsetof(program.type("struct sample"), member)

    check()
