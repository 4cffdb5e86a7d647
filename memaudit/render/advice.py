"""What would clear each kind of owner."""

from memaudit.result import OwnerKind, OwnerTotal

_ZERO_ON_FREE = "boot with init_on_free=1"
_ADVICE: dict[OwnerKind, str] = {
    "free": f"{_ZERO_ON_FREE}, or run `memaudit wipe`",
    "process": f"end the program, and {_ZERO_ON_FREE}",
    "file": f"delete the file or drop caches, and {_ZERO_ON_FREE}",
    "shm": f"end its users, delete the file or segment, and {_ZERO_ON_FREE}",
    "pipe": f"close the pipe, and {_ZERO_ON_FREE}",
    "socket": f"close the socket, and {_ZERO_ON_FREE}",
    "tty": f"close the terminal, and {_ZERO_ON_FREE}",
    "graphics": f"end the display's users, and {_ZERO_ON_FREE}",
    "swap": "encrypt swap with a random key",
}


def advice(owner: OwnerTotal) -> str | None:
    if owner.kind == "slab" and owner.allocated is False:
        return _ZERO_ON_FREE
    return _ADVICE.get(owner.kind)
