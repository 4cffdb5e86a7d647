"""`retention check IMAGE` on memory that seeded models have aged."""

import gzip
import os
import random

import pytest

from memaudit import state
from memaudit.audits.retention.checking import check
from memaudit.errors import MemauditError
from memaudit.history.trials import Boot, find_trial
from tests.builders import lime, result_of
from tests.retention.decay import error_rate, fade, flip, scramble
from tests.retention.trials import PAGE, SIZE, START, WRITTEN, armed_trial, memory_with

ZEROS = bytes(SIZE)
NOISE = random.Random(1).randbytes(SIZE)


@pytest.fixture
def image(tmp_path):
    return tmp_path / "image"


@pytest.fixture
def after(image):
    def after(event, contents, **trial):
        image.write_bytes(contents)
        return check(armed_trial(event=event, **trial), image)

    return after


@pytest.mark.parametrize(
    "contents",
    [memory_with(WRITTEN), WRITTEN, lime((START, WRITTEN)), gzip.compress(memory_with(WRITTEN), 1)],
    ids=["flat", "the range alone", "lime", "gzip"],
)
def test_intact_memory(after, contents):
    trial = after("warm", contents)
    measured = trial.measurement
    assert (trial.verdict, measured.bytes_by_fate) == ("found", {"intact": SIZE})
    assert (measured.intact, measured.recovered, measured.bit_error_rate) == (32768, 32768, 0)


@pytest.mark.parametrize("model", [flip, fade])
@pytest.mark.parametrize("rate", [0.0002, 0.007, 0.06, 0.13, 0.3, 0.43])
def test_decay_is_measured_exactly(after, model, rate):
    decayed = model(WRITTEN, rate)
    trial = after("power-cut", memory_with(decayed))
    measured = trial.measurement
    assert (trial.verdict, measured.mask) == ("found", None)
    assert measured.share("intact", "decayed") == 1
    assert measured.bit_error_rate == error_rate(WRITTEN, decayed)
    assert rate > 0.13 or measured.recovered >= 32766


def test_each_direction_has_its_own_rate(after):
    measured = after("power-cut", memory_with(fade(WRITTEN, 0.1, stripe=SIZE))).measurement
    assert (measured.one_to_zero, measured.zero_to_one) == (pytest.approx(0.2, rel=0.01), 0)


def test_overwritten_ranges_are_kept_apart_from_decay(after):
    decayed = flip(WRITTEN, 0.007)
    memory = bytearray(decayed)
    memory[: 4 * PAGE] = bytes(4 * PAGE)
    memory[8 * PAGE : 10 * PAGE + 512] = (b"firmware table \0" * 600)[: 2 * PAGE + 512]
    measured = after("power-cut", memory_with(bytes(memory))).measurement
    ranges = [((each.start - START) // PAGE, each.fate) for each in measured.ranges]
    assert ranges == [(0, "cleared"), (4, "decayed"), (8, "overwritten"), (11, "decayed")]
    assert measured.bit_error_rate == pytest.approx(0.007, rel=0.02)


@pytest.mark.parametrize("rate", [0, 0.13])
@pytest.mark.parametrize("period", [32, 64, 96, 1024, 65536, 262144])
def test_a_repeating_mask_is_seen_through(after, period, rate):
    trial = after("power-cut", memory_with(scramble(flip(WRITTEN, rate), period, seed=period)))
    mask = trial.measurement.mask
    assert trial.verdict == "found" and "retained but scrambled" in trial.summary
    assert (mask.period, mask.error_rate) == (period, pytest.approx(rate, abs=0.005))
    assert trial.measurement.bytes_by_fate == {"scrambled": SIZE}


def test_a_mask_of_few_bits_is_not_taken_for_decay(after):
    masked = bytes(byte ^ 0x11 for byte in WRITTEN)
    assert "scrambled" in after("warm", memory_with(masked)).summary


def test_a_trace_too_faint_for_one_page_shows_in_all_together(after):
    trial = after("power-cut", memory_with(flip(WRITTEN, 0.49)))
    assert trial.verdict == "found"
    assert trial.measurement.faint_error_rate == pytest.approx(0.49, abs=0.002)


def test_stamps_at_other_addresses_count(after):
    trial = after("warm", bytes(5) + flip(WRITTEN, 0.06) + bytes(START + PAGE))
    assert (trial.verdict, trial.measurement.moved) == ("found", True)
    assert trial.measurement.recovered == 32768


@pytest.mark.parametrize(
    ("event", "tested", "words"),
    [
        ("warm", ZEROS, "the firmware cleared"),
        ("warm", b"\xff" * SIZE, "the firmware cleared"),
        ("power-cut", fade(WRITTEN, 0.5), "ground state"),
    ],
    ids=["zeros", "ones", "ground"],
)
def test_clean(after, event, tested, words):
    trial = after(event, memory_with(tested))
    assert trial.verdict == "clean" and words in trial.summary


DOUBTFUL = {
    "may hide modules": ("power-cut", memory_with(ZEROS)),
    "at power-on": ("soft-off", memory_with(b"\xff" * SIZE)),
    "kexec runs no firmware": ("kexec", memory_with(ZEROS)),
    "say what happened": (None, memory_with(ZEROS)),
    "new kernel (init_on_free=1)": ("warm", memory_with(ZEROS, "on")),
    "nothing shows that its init_on_free": ("warm", memory_with(ZEROS, None)),
    "looks random": ("warm", memory_with(NOISE)),
    "or encrypted": ("power-cut", memory_with(scramble(ZEROS, 64))),
    "other data was written": ("warm", memory_with(b"\xaa" * SIZE)),
    "4 KiB of the tested memory was not read": ("warm", memory_with(ZEROS)[: -2 * PAGE]),
    "1 MiB of the tested memory was not read": ("warm", lime((0, bytes(PAGE)))),
}


@pytest.mark.parametrize("reason", DOUBTFUL)
def test_inconclusive(after, reason):
    trial = after(*DOUBTFUL[reason])
    assert trial.verdict == "inconclusive"
    assert [reason in doubt for doubt in trial.doubts] == [True]


def test_free_ram_that_the_old_kernel_erased_proves_nothing(after):
    boot = Boot(boot_id="earlier", zeroes_free_pages=True)
    assert after("warm", memory_with(ZEROS), method="free").verdict == "clean"
    assert after("warm", memory_with(ZEROS), method="free", boot=boot).verdict == "inconclusive"


def test_there_is_no_verdict_without_a_reboot(after):
    with pytest.raises(MemauditError, match="no reboot has happened"):
        after("warm", WRITTEN, boot=Boot(boot_id=state.boot_id()))
    assert find_trial(None).verdict is None


def test_an_image_from_before_the_trial_is_refused(image):
    image.write_bytes(memory_with(ZEROS))
    os.utime(image, (0, 0))
    with pytest.raises(MemauditError, match="older than trial"):
        check(armed_trial(event="warm"), image)


@pytest.mark.parametrize("suffix", [".json", ".pages"])
@pytest.mark.parametrize("damage", [b"", b"\xff" * 40])
def test_a_damaged_trial_is_named(image, suffix, damage):
    image.write_bytes(WRITTEN)
    armed_trial().path(suffix).write_bytes(damage)
    with pytest.raises(MemauditError, match=suffix):
        check(find_trial(None), image)


@pytest.mark.slow
def test_the_user_s_word_on_the_event_decides_what_zeros_mean(memaudit, image):
    image.write_bytes(memory_with(ZEROS))
    assert "holds no trial" in memaudit("retention", "check", image).stderr
    armed_trial()
    result_of(memaudit("retention", "check", image, "--json"), 3)
    result_of(memaudit("retention", "note", "--event", "WARM", "--json"), 0)
    cut = "--event=power-cut", "--off-for=30s", "--temperature=-5", "--note=\x1b[2Jspray"
    shown = memaudit("retention", "note", *cut)
    assert shown.returncode == 3
    for words in ("power cut of 30 s", "-5 °C", r"\x1b[2Jspray", "not requested when armed"):
        assert words in shown.stdout


def test_a_check_that_found_data_outranks_one_that_found_none(after, image):
    clean = after("warm", memory_with(ZEROS))
    clean.measurement.live = True
    image.write_bytes(memory_with(WRITTEN))
    assert (clean.verdict, check(clean, image).verdict) == ("clean", "found")
    image.write_bytes(memory_with(ZEROS))
    assert check(find_trial(None), image).verdict == "inconclusive"
    assert find_trial(None).verdict == "found"


@pytest.mark.slow
def test_the_unit_of_a_killed_arm_leaves_an_old_trial_alone(memaudit, after):
    trial = after("soft-off", memory_with(WRITTEN), off_seconds=5)
    record = trial.path().read_bytes()
    assert memaudit("retention", "resume").stderr == "No trial was waiting.\n"
    assert trial.path().read_bytes() == record


def test_an_image_that_lacks_a_part_outside_the_tested_range_proves_nothing(image):
    def verdict(data):
        image.write_bytes(data)
        return check(armed_trial(event="warm"), image).verdict

    whole = lime((0, memory_with(bytes(SIZE)) + b"in use" * PAGE))
    assert (verdict(whole), verdict(whole[:-PAGE])) == ("clean", "inconclusive")
