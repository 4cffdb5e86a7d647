"""Seeded models of what happens to memory without power."""

import numpy as np


def _chance(rng, size, probability):
    return np.packbits(rng.random(8 * size, np.float32) < probability)


def flip(data, rate, seed=1):
    """Each bit flips on its own."""
    data = np.frombuffer(data, np.uint8)
    return (data ^ _chance(np.random.default_rng(seed), len(data), rate)).tobytes()


def fade(data, rate, seed=1, stripe=16384):
    """Bits fall to a ground state that alternates in stripes. Half are there already."""
    data = np.frombuffer(data, np.uint8)
    ground = (np.arange(len(data)) // stripe % 2 * 255).astype(np.uint8)
    fallen = _chance(np.random.default_rng(seed), len(data), 2 * rate)
    return (data & ~fallen | ground & fallen).tobytes()


def scramble(data, period, seed=1):
    """XOR with a random mask that repeats."""
    mask = np.frombuffer(np.random.default_rng(seed).bytes(period), np.uint8)
    return (np.frombuffer(data, np.uint8) ^ np.resize(mask, len(data))).tobytes()


def error_rate(before, after):
    flipped = np.frombuffer(before, np.uint8) ^ np.frombuffer(after, np.uint8)
    return int(np.bitwise_count(flipped).sum()) / (8 * len(before))
