"""How the processes of one fill divide the memory that can be taken."""

import mmap
from typing import NamedTuple

from memaudit.linux.zones import room


class Share(NamedTuple):
    number: int
    claims: memoryview
    """What each process may still be taking. One that is held up must not find it gone."""

    def claim(self, wanted: int, spared: int = 0) -> int:
        """The bytes that this process may take, until it claims again."""
        # Twice, since the others go on until they see the claim.
        for _ in range(2):
            by_others = sum(self.claims) - self.claims[self.number]
            half = (room() - by_others - spared) // len(self.claims) // 2
            wanted = self.claims[self.number] = max(min(wanted, half), 0)
        return wanted


def shares(count: int) -> list[Share]:
    """For processes that are yet to be forked."""
    claims = memoryview(mmap.mmap(-1, 8 * count)).cast("q")
    return [Share(number, claims) for number in range(count)]
