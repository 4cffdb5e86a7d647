"""Where YARA-X's idea of a file meets our windows."""

import pytest

import memaudit
from memaudit.scanner.rules import RuleMatcher


@pytest.fixture
def rules(tmp_path):
    def write(text):
        (tmp_path / "mine.yar").write_text(text)
        return [str(tmp_path / "mine.yar")]

    return write


@pytest.mark.parametrize(
    ("pattern", "copies"), [(r"/key=[^\n]+/", 1), ("{ 61 62 63 00 00 }", 0), ("{ 00 00 00 }", 0)]
)
def test_padding_neither_hides_a_match_nor_makes_one(tmp_path, rules, pattern, copies):
    (tmp_path / "image").write_bytes(b"memory ends in key=abc")
    rule = rules(f"rule one {{ strings: $a = {pattern} condition: $a }}")
    assert memaudit.scan(tmp_path / "image", rules=rule).needles[0].copies == copies


def test_a_private_rule_is_no_needle(rules):
    helper = 'private rule helper { strings: $a = /"/ condition: $a }\n'
    shown = '// private rule shown\nrule shown { meta: a = "private rule shown" condition: helper }'
    assert RuleMatcher(rules(helper + shown)).names == ["shown"]
    with pytest.raises(memaudit.MemauditError, match="no rule that can report"):
        RuleMatcher(rules(helper))


@pytest.mark.parametrize("condition", ["$a at 0", "filesize < 9KB", "uint16(0) == 0x5A4D"])
def test_rules_about_files_get_a_note(rules, condition):
    text = 'rule one {{ strings: $a = "filesize" condition: $a and {} }}'
    assert "mine.yar" in RuleMatcher(rules(text.format(condition))).notes[0]
    assert RuleMatcher([*rules(text.format("true")), "all"]).notes == []
