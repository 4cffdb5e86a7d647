"""Which channels there are, and what each one's module provides."""

import importlib
from typing import Any, Protocol, cast

from memaudit.channels.job import Job

# The small ones, whose memory is freed as they go, come last: no other reuses it.
MACHINE_CHANNELS = (
    "vm", "x11", "wayland", "drm", "pulse", "file", "tmpfs", "heap", "stack", "ram",
    "swap", "tcp", "udp", "unix", "pipe", "tty",
)  # fmt: skip
"""What `all` stands for."""

CHANNELS = (*MACHINE_CHANNELS, "stdout")


class Channel(Protocol):
    """A module of this package."""

    DEFAULT_SIZE: int

    def prepare(self, job: Job) -> Any:
        """Find or connect to the target, changing nothing, or raise UnavailableError."""

    def seed(self, job: Job, target: Any) -> str | None:
        """Deliver the stamps, and return the proof that they arrived, if there is one.

        UnavailableError means that no stamp was written.
        """


def load_channel(name: str) -> Channel:
    return cast(Channel, importlib.import_module(f"{__package__}.{name}"))
