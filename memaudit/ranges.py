"""Half-open address ranges. Inclusive ends are converted where they are parsed."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

import msgspec

PAGE_SIZE = 4096
ZERO_PAGE = bytes(PAGE_SIZE)


class Range(msgspec.Struct, frozen=True, order=True):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def outer_pages(self) -> "Range":
        """The whole pages that it touches."""
        return Range(self.start - self.start % PAGE_SIZE, self.end + -self.end % PAGE_SIZE)

    def pieces(self, size: int) -> Iterator["Range"]:
        """Cut at every multiple of `size`."""
        for edge in range(self.start - self.start % size, self.end, size):
            yield Range(max(edge, self.start), min(edge + size, self.end))


class Gap(Range, frozen=True):
    """Memory that is in scope and was not read."""

    reason: str


def merge(ranges: Iterable[Range]) -> list[Range]:
    """The same addresses as sorted ranges that neither overlap nor touch."""
    merged: list[Range] = []
    for start, end in sorted((each.start, each.end) for each in ranges if each.size > 0):
        if merged and start <= merged[-1].end:
            merged[-1] = Range(merged[-1].start, max(end, merged[-1].end))
        else:
            merged.append(Range(start, end))
    return merged


def subtract(ranges: Iterable[Range], holes: Iterable[Range]) -> list[Range]:
    cuts = merge(holes)
    left: list[Range] = []
    for whole in merge(ranges):
        start = whole.start
        index = bisect_right(cuts, start, key=lambda cut: cut.end)
        while index < len(cuts) and cuts[index].start < whole.end:
            left.append(Range(start, cuts[index].start))
            start = cuts[index].end
            index += 1
        left.append(Range(start, whole.end))
    return [each for each in left if each.size > 0]


def intersect(ranges: Iterable[Range], others: Iterable[Range]) -> list[Range]:
    ranges = list(ranges)
    return subtract(ranges, subtract(ranges, others))


def merge_gaps(gaps: Iterable[Gap]) -> list[Gap]:
    """Sorted, with neighbours that share a reason joined."""
    merged: list[Gap] = []
    for gap in sorted(gaps):
        if merged and merged[-1].reason == gap.reason and gap.start <= merged[-1].end:
            merged[-1] = Gap(merged[-1].start, max(gap.end, merged[-1].end), gap.reason)
        else:
            merged.append(gap)
    return merged


def total_size(ranges: Iterable[Range]) -> int:
    return sum(each.size for each in ranges)
