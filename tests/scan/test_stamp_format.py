import json
import random

import numpy as np
import pytest

from memaudit import stamp
from memaudit.state import data_folder
from tests import builders

SPECIFICATION = json.loads((data_folder("stamps") / "vectors.json").read_text())


@pytest.mark.parametrize("vector", SPECIFICATION["vectors"], ids=lambda each: each["stamp"][12:32])
def test_vectors_hold_for_the_code_and_for_the_specification(vector):
    made = bytearray(stamp.SIZE)
    stamp.fill(made, stamp.Series(vector["run"], vector["channel"]), vector["serial"])
    assert made.hex() == vector["stamp"]
    assert made == builders.one_stamp(vector["run"], vector["channel_number"], vector["serial"])


def test_channel_numbers_never_change():
    known = SPECIFICATION["channels"]
    assert list(stamp.CHANNELS[: len(known)]) == known


def test_any_flipped_bit_invalidates_a_stamp():
    whole = int.from_bytes(builders.stamps(1), "little")
    flipped = b"".join((whole ^ 1 << bit).to_bytes(32, "little") for bit in range(256))
    assert not stamp.are_valid(*np.frombuffer(flipped, "<u8").reshape(-1, 4).T).any()
    assert stamp.are_valid(*np.frombuffer(builders.stamps(1), "<u8").reshape(-1, 4).T).all()


def test_half_of_the_checksums_bits_are_set_in_every_position():
    made = bytearray(20_000 * stamp.SIZE)
    stamp.fill(made, stamp.Series(random.Random(1).randbytes(4).hex(), "ram"))
    shares = np.unpackbits(np.frombuffer(made, np.uint8)).reshape(-1, 256)[:, 128:].mean(axis=0)
    assert np.all(abs(shares - 0.5) < 0.02)
