"""Which reserved memory is safe to write, and what to reserve on a machine that has none."""

from pathlib import Path

from memaudit.capture.devmem import parse_reservations
from memaudit.linux.boot_options import kernel_command_line
from memaudit.linux.iomem import parse_entries, parse_ram, read_iomem, whole_pages
from memaudit.ranges import Range, intersect, subtract, total_size
from memaudit.units import GIB, MIB

# Firmware keeps data there that no map admits to.
_LEGACY = Range(0, MIB)
_SUGGESTED_SIZE = 256 * MIB
_SMALLEST_SUGGESTION = 16 * MIB
_HIGH_RAM = 4 * GIB


def requested() -> list[Range]:
    return parse_reservations(kernel_command_line())


def usable() -> list[Range]:
    return safe_part(requested(), _firmware_ram(), read_iomem())


def safe_part(reserved: list[Range], firmware_ram: list[Range], iomem: str) -> list[Range]:
    """What the firmware calls RAM, the user reserved, and neither kernel nor driver has taken."""
    taken = [entry for entry, name in parse_entries(iomem) if name.lower() != "reserved"]
    return whole_pages(subtract(intersect(reserved, firmware_ram), [_LEGACY, *taken]))


def suggest() -> Range | None:
    return choose_range(intersect(parse_ram(read_iomem()), _firmware_ram()))


def choose_range(ram: list[Range]) -> Range | None:
    """The middle of the largest stretch: firmware and loaders work from the ends, below 4 GiB."""
    size = _SUGGESTED_SIZE
    while size > total_size(ram) // 8:
        size //= 2
    roomy = [each for each in ram if each.size >= 4 * size]
    if not roomy or size < _SMALLEST_SUGGESTION:
        return None
    best = max(roomy, key=lambda each: (each.start >= _HIGH_RAM, each.size))
    start = (best.start + best.end + size) // 2 // size * size
    return Range(start, start + size)


def instructions(reserved: Range) -> str:
    plain = f"memmap={reserved.size // MIB}M${reserved.start:#x}"
    for_grub, for_defaults = plain.replace("$", r"\$"), plain.replace("$", r"\\\$")
    return f"""\
To keep the next boot out of the tested memory, reserve a range with this boot parameter:

    {plain}

GRUB eats a bare $, and what is left can stop the machine from booting, so copy these exactly.
For one boot: press e in GRUB's menu, add this to the line that starts with linux, press Ctrl-X:

    {for_grub}

The boot after that is as before. The boot that checks needs it too: type it again, or use kexec.
For every boot, as a series needs: add this line to the end of /etc/default/grub, run update-grub:

    GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX {for_defaults}"

To undo that, delete the line and run update-grub. If the machine does not boot, press e in GRUB's
menu and delete the parameter."""


def _firmware_ram() -> list[Range]:
    """The firmware's own map, which `memmap=` does not change."""
    return [
        Range(int((entry / "start").read_text(), 16), int((entry / "end").read_text(), 16) + 1)
        for entry in Path("/sys/firmware/memmap").glob("*")
        if (entry / "type").read_text().strip() == "System RAM"
    ]
