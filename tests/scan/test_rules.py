import tomllib

import pytest

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.errors import MemauditError
from memaudit.scanner.rules import RuleMatcher
from memaudit.state import data_folder

RULES = data_folder("rules")
SAMPLES = tomllib.loads((RULES / "samples.toml").read_text())
MIB = 1 << 20


@pytest.fixture
def scan(tmp_path):
    def run(data, *rules):
        (tmp_path / "image").write_bytes(data)
        result = scan_image(Query(rules=list(map(str, rules))), tmp_path / "image")
        return {needle.name: needle.copies for needle in result.needles if needle.copies}

    return run


@pytest.fixture
def rule_file(tmp_path):
    def write(text, name="mine.yar"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def samples(kind):
    return b"\0".join("".join(each[kind]).encode("latin-1") for each in SAMPLES.values())


def test_every_rule_matches_its_sample_once_and_no_near_miss(scan):
    assert sorted(SAMPLES) == sorted(RuleMatcher([str(RULES)]).names)
    assert scan(samples("match"), "all", "stamps") == dict.fromkeys(SAMPLES, 1)
    assert scan(samples("near_miss"), RULES) == {}


def test_the_packs_do_not_match_their_own_files(scan):
    assert scan(b"".join(path.read_bytes() for path in RULES.iterdir()), RULES) == {}


@pytest.mark.slow
def test_counts_are_exact_past_a_million_and_across_blocks(scan, rule_file):
    rule = rule_file('rule word { strings: $a = "needle" condition: $a }')
    assert scan(b"needle-".ljust(33, b".") * 1_100_000, rule) == {"word": 1_100_000}


def test_a_condition_sees_strings_that_are_near_and_not_those_that_are_far(scan, rule_file):
    rule = rule_file('rule pair { strings: $a = "left" $b = "right" condition: $a and $b }')
    for edge in (MIB // 2 - 8192, MIB // 2, MIB - 8192, MIB):
        assert scan(bytes(edge - 10) + b"left" + bytes(8000) + b"right" + bytes(MIB), rule) == {
            "pair": 2
        }
    assert scan(b"left" + bytes(MIB) + b"right", rule) == {}


def test_a_condition_with_no_string_is_still_found(scan, rule_file):
    rule = rule_file("rule first { condition: uint8(0) == 7 }")
    assert scan(b"\7rest", rule) == {"first": 1}
    assert scan(b"\6rest", rule) == {}


def test_a_rule_saved_on_windows_works_from_a_folder(scan, rule_file, tmp_path):
    rule_file('\ufeffrule word {\r\n strings: $a = "needle"\r\n condition: $a\r\n}\r\n', "A.YAR")
    assert scan(b"a needle", tmp_path) == {"word": 1}


@pytest.mark.parametrize(
    ("text", "cause"), [("\nrule broken {", r"mine.yar, line 2"), ("// nothing", "no rule")]
)
def test_a_broken_rule_is_an_error(scan, rule_file, text, cause):
    with pytest.raises(MemauditError, match=cause):
        scan(b"memory", rule_file(text))


def test_rules_in_a_linked_folder_run_once(scan, tmp_path):
    for name in ("mine", "theirs"):
        (tmp_path / name).mkdir()
        rule = f'rule {name} {{ strings: $a = "{name}" condition: $a }}'
        (tmp_path / name / "rule.yar").write_text(rule)
    (tmp_path / "mine/vendor").symlink_to("../theirs")
    (tmp_path / "theirs/back").symlink_to("../mine")
    assert scan(b"only theirs", tmp_path / "mine") == {"theirs": 1}


def test_a_missing_rule_is_an_error_that_lists_the_packs(scan):
    with pytest.raises(MemauditError, match="private-keys"):
        scan(b"memory", "nothing-of-that-name")
