import gzip
import random
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from memaudit import runs
from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from tests.builders import lime, needle, result_of, stamps
from tests.retention.decay import error_rate, fade, flip

RUN = "0badcafe"
PAGE = 4096
MODELS = {"random": flip, "stripes": fade, "narrow stripes": partial(fade, stripe=64)}
ORIGINAL = stamps(128 * 128, first=5 << 20)
PROGRAM = Path(np._core._multiarray_umath.__file__).read_bytes()


@pytest.fixture
def scan(tmp_path):
    run = runs.Run.begin()
    run.run, run.channels = RUN, [runs.Seeding(channel="ram", stamps=1 << 23, proof="planted")]
    run.save()

    def scan(data, **query):
        (tmp_path / "image").write_bytes(data)
        return scan_image(Query(decayed=True, owners=False, **query), tmp_path / "image")

    return scan


def pages(data):
    return [data[start : start + PAGE] for start in range(0, len(data), PAGE)]


def scatter(data, rng):
    """Its pages in any order, among zeros, noise and machine code, at any alignment."""
    others = [bytes(PAGE), rng.randbytes(PAGE), *rng.sample(pages(PROGRAM)[:-1], 40)]
    mixed = pages(data) + others
    rng.shuffle(mixed)
    return rng.randbytes(rng.randrange(1, 2 * PAGE)) + b"".join(mixed)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("rate", [0.007, 0.06, 0.13])
def test_recovers_shuffled_pages_and_measures_the_rate(scan, model, rate):
    decayed = MODELS[model](ORIGINAL, rate)
    (found,) = scan(scatter(decayed, random.Random(rate))).needles
    assert 0.999 * 16384 <= found.recovered <= 16384
    assert found.bit_error_rate == pytest.approx(error_rate(ORIGINAL, decayed), rel=0.01)


def test_a_ground_state_that_alternates_by_word(scan):
    (found,) = scan(fade(ORIGINAL, 0.13, stripe=8)).needles
    assert found.recovered >= 0.999 * 16384


@pytest.mark.parametrize("model", MODELS)
def test_most_is_still_recognised_at_thirty_percent(scan, model):
    result = scan(scatter(MODELS[model](ORIGINAL, 0.3), random.Random(1)))
    (found,) = result.needles
    assert (result.verdict, found.copies) == ("found", 0)
    assert 0.8 * 16384 <= found.recovered <= 16384
    assert found.bit_error_rate == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("seed", range(40))
def test_one_page_cut_anywhere_and_put_anywhere(scan, seed):
    rng = random.Random(seed)
    cut = rng.choice([PAGE, rng.randrange(PAGE)])
    page = rng.choice([flip, fade])(ORIGINAL[cut : cut + PAGE], 0.13, seed)
    before, after = (rng.randbytes(rng.choice([0, rng.randrange(3 * PAGE)])) for _ in range(2))
    (found,) = scan(before + page + after).needles
    assert 127 <= found.recovered <= (129 if cut % 32 else 128)


def test_stamps_cut_in_two_by_a_page_edge_do_not_count_as_decay(scan):
    decayed = flip(ORIGINAL, 0.007)
    (found,) = scan(scatter(bytes(11) + decayed[:-11], random.Random(2))).needles
    assert found.bit_error_rate == pytest.approx(error_rate(ORIGINAL, decayed), rel=0.01)


@pytest.mark.parametrize("pack", [bytes, partial(gzip.compress, compresslevel=0)])
def test_each_stamp_counts_once_across_the_scanner_s_blocks(scan, pack):
    (found,) = scan(pack(bytes(777) + flip(ORIGINAL * 5, 0.007))).needles
    assert found.copies + found.fragments == 5 * 16384
    assert 0 < found.distinct < found.recovered == 16384


def test_a_finding_says_where_the_damaged_stamps_lie(scan):
    image = lime((0x100000, bytes(PAGE + 5) + flip(ORIGINAL[:PAGE], 0.13) + bytes(PAGE)))
    (finding,) = scan(image).findings
    assert (finding.address, finding.count) == (0x101005, 128)
    assert (finding.form, finding.whole) == ("decayed", False)


def test_runs_are_told_apart(scan):
    image = flip(ORIGINAL[:PAGE] + stamps(256, run="0badcaff"), 0.13)
    assert {each.run: each.recovered for each in scan(image).needles} == {RUN: 128, "0badcaff": 256}
    assert {each.run: each.recovered for each in scan(image, runs=[RUN]).needles} == {RUN: 128}


def test_look_alikes_are_not_stamps(scan):
    rng = random.Random(3)
    halves = (ORIGINAL[start : start + 16] for start in range(0, len(ORIGINAL), 32))
    wrong_checksums = b"".join(half + rng.randbytes(16) for half in halves)
    real = PROGRAM + Path(sys.executable).read_bytes()
    assert scan(real + wrong_checksums + b"\x9a" * 65536 + flip(ORIGINAL, 0.5)).verdict == "clean"


@pytest.mark.parametrize("size", [1, 31, 288, 289, 320, 511, 512, 540, 2047, 2048, 2079])
def test_a_tiny_image_is_no_error(scan, size):
    assert (
        sum(each.recovered for each in scan(flip(ORIGINAL[7:][:size], 0.02)).needles) <= size / 32
    )


@pytest.mark.slow
def test_the_command_finds_what_a_plain_scan_misses(memaudit, tmp_path):
    image = tmp_path / "image"
    image.write_bytes(PROGRAM)
    unrecorded = result_of(memaudit("scan", image, "--decayed", "--json"), 3)
    assert "no run is recorded" in unrecorded["doubts"][0]

    seeded = memaudit("seed", "-c", "stdout", "--size", "1MiB", text=False).stdout
    result_of(memaudit("scan", image, "--decayed", "--json"), 0)
    image.write_bytes(scatter(fade(seeded, 0.13), random.Random(4)))
    result_of(memaudit("scan", image, "--json"), 0)
    result = result_of(memaudit("scan", image, "--decayed", "--json"), 1)
    found = needle(result, f"{runs.all_runs()[0].run}/stdout")
    assert (found["seeded"], found["copies"]) == (32768, 0)
    assert found["recovered"] >= 0.999 * 32768
    assert found["bit_error_rate"] == pytest.approx(0.13, rel=0.02)


def test_a_guess_that_gets_only_the_first_checksum_word_right_is_no_run(scan):
    """The top bits of a stamp's first two words cancel out in it."""
    words = np.frombuffer(ORIGINAL, "<u8").reshape(-1, 4).copy()
    words[:, :2] ^= np.uint64(1 << 63)
    assert {each.run for each in scan(words.tobytes()).needles} <= {RUN}
