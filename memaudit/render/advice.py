"""All the advice that memaudit gives, each piece with the cells of the study that back it."""

from typing import NamedTuple

from memaudit.result import OwnerKind, OwnerTotal


class Proof(NamedTuple):
    """In `lab study remedies`, this row has traces under `without` and none under `setting`."""

    row: str
    setting: str
    without: str = "defaults"


class Remedy(NamedTuple):
    text: str
    proofs: tuple[Proof, ...]


def _with_zeroing(step: str, *rows: str) -> Remedy:
    proofs = tuple(Proof(row, "init_on_free") for row in rows)
    return Remedy(f"{step}, and boot with init_on_free=1", proofs)


def _hardening(text: str, row: str) -> Remedy:
    return Remedy(text, (Proof(row, "hardened", without="exposed"),))


FOR_OWNER: dict[OwnerKind, Remedy] = {
    "free": Remedy(
        "boot with init_on_free=1, or run `memaudit wipe`",
        (Proof("ram", "init_on_free"), Proof("ram", "wipe")),
    ),
    "process": _with_zeroing("end the program", "ram", "heap", "stack"),
    "file": Remedy(
        "run `memaudit wipe`, or drop caches under init_on_free=1",
        (Proof("cached-file", "wipe"), Proof("cached-file", "init_on_free+drop_caches")),
    ),
    "shm": _with_zeroing("end its users, delete the file or segment", "tmpfs"),
    "pipe": _with_zeroing("close the pipe", "pipe"),
    "socket": _with_zeroing("close the socket", "tcp", "udp", "unix"),
    "tty": _with_zeroing("close the terminal", "tty"),
    "graphics": _with_zeroing("end the display's users", "drm"),
    "slab": Remedy("boot with init_on_free=1", (Proof("slab", "init_on_free"),)),
    "swap": Remedy(
        "run `memaudit wipe --swap`, and encrypt swap with a random key",
        (Proof("swap-disk", "wipe"), Proof("swap-disk", "encrypted-swap")),
    ),
}

FOR_WEAKNESS = {
    "zeroing": Remedy(
        "boot with `init_on_free=1`, and without `page_poison=1`",
        (Proof("ram", "init_on_free"), Proof("slab", "init_on_free", without="page_poison")),
    ),
    "swap": Remedy(
        "put `swap DEVICE /dev/urandom plain,swap,cipher=aes-xts-plain64,size=512` in "
        "/etc/crypttab, which erases DEVICE, and swap on /dev/mapper/swap",
        (Proof("swap-disk", "encrypted-swap"),),
    ),
    "zram": _hardening(
        "run `swapoff /dev/zramN`, and take it out of the boot configuration", "zram"
    ),
    "zswap": _hardening("boot with `zswap.enabled=0`", "zswap"),
    "hibernation": _hardening("boot with `nohibernate`", "hibernation"),
    "core dumps": _hardening("put `kernel.core_pattern=|/bin/false` in /etc/sysctl.d", "core-dump"),
    "KSM": _hardening("write 2 to /sys/kernel/mm/ksm/run", "ksm"),
    "lockdown": _hardening(
        "boot with `lockdown=confidentiality`, which ends memaudit's live scans too", "kcore"
    ),
}


def advice(owner: OwnerTotal) -> str | None:
    is_live_slab = owner.kind == "slab" and owner.allocated is not False
    # The pool of huge pages is never given back to the allocator, which is what erases.
    is_pooled = owner.kind == "free" and "huge pages" in owner.label
    remedy = None if is_live_slab or is_pooled else FOR_OWNER.get(owner.kind)
    return remedy.text if remedy else None
