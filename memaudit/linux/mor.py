"""The Memory Overwrite Request, by which a system asks UEFI firmware to wipe RAM at next boot."""

from pathlib import Path
from typing import Literal

MorState = Literal["requested", "not requested", "not supported", "no UEFI", "unknown"]

_VARIABLE = "MemoryOverwriteRequestControl-e20939be-32d4-41be-a150-897f85d49829"
# efivarfs puts a variable's attributes before its value.
_ATTRIBUTES_SIZE = 4
_CLEAR_MEMORY = 1


def mor_state(efi: Path = Path("/sys/firmware/efi")) -> MorState:
    if not efi.is_dir():
        return "no UEFI"
    try:
        value = (efi / "efivars" / _VARIABLE).read_bytes()[_ATTRIBUTES_SIZE:]
    except FileNotFoundError:
        is_mounted = any(efi.glob("efivars/*"))
        return "not supported" if is_mounted else "unknown"
    except OSError:
        return "unknown"
    if not value:
        return "unknown"
    return "requested" if value[0] & _CLEAR_MEMORY else "not requested"
