"""The types of loadable modules. Since Linux 5.11 each brings BTF that extends the kernel's."""

from contextlib import suppress

from memaudit.kernel.btf import Btf
from memaudit.kernel.finders import register_types
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.walks import address_of, list_entries


def load_module_types(kernel: Kernel, module: str, wanted: str) -> bool:
    """Whether `struct wanted` is known now, be the module built in, loaded or absent."""
    finder = f"btf-{module}"
    if finder not in kernel.program.registered_type_finders() and kernel.find_symbol("btf_modules"):
        for each in list_entries(kernel, kernel.program["btf_modules"], "btf_module", "list"):
            if kernel.memory.name(address_of(each.module.name)) == module:
                blob = kernel.memory.read(int(each.btf.data), int(each.btf.data_size))
                register_types(kernel.program, finder, Btf(blob, kernel.btf))
                break
    with suppress(LookupError):
        return bool(kernel.type(f"struct {wanted}").is_complete())
    return False
