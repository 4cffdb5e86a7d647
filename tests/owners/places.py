"""Finds the markers in a dump by brute force, and asks who holds them."""

import re
from collections import defaultdict
from functools import cache

import numpy as np

from memaudit.units import MIB
from tests.owners.planted import marker

MARKER = re.compile(rb"<@([a-z6-]+)>")


def find_markers(source):
    """For each name, the addresses of its whole copies."""
    found, expected = defaultdict(list), cache(marker)
    for whole in source.ranges:
        for piece in whole.pieces(16 * MIB):
            data = source.read(piece.start, min(piece.size + 32, whole.end - piece.start))
            for match in MARKER.finditer(data):
                name, at = match[1].decode(), match.start()
                if at < piece.size and data.startswith(expected(name), at):
                    found[name].append(piece.start + at)
    return dict(found)


def owners_of(finder, addresses):
    starts = np.array(sorted(addresses), np.uint64)
    holdings = finder.holdings(starts, starts + np.uint64(1))
    return [holdings.owner_at(address) for address in addresses]


def hold_everything(finder, source):
    starts, ends = np.array([(each.start, each.end) for each in source.ranges], np.uint64).T
    return finder.holdings(starts, ends)
