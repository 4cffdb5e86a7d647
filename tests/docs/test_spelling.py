"""What can be checked in the manual without running it."""

import re
import shlex
import tomllib

import pytest

from memaudit.audits.daily.settings import load_settings
from memaudit.channels.plan import load_plan
from tests.docs.pages import PAGES, ROOT, blocks, commands
from tests.docs.test_running import NOT_RUN
from tests.robustness.test_command_line import COMMANDS


def test_every_command_has_only_options_that_exist():
    lines = [line for page in PAGES for line in commands(page)]
    lines += re.findall(r"`((?:sudo )?memaudit [a-z][^`\n]* -[^`\n]*)`", "".join(PAGES.values()))
    calls = re.findall(r"(?:^|[ /])memaudit ([a-z][^|&\n]*)", "\n".join(lines), re.MULTILINE)
    assert len(calls) > 60
    for call in calls:
        words = shlex.split(call.partition(" -- ")[0])
        command = COMMANDS.get(tuple(words[:2])) or COMMANDS[words[0],]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        given = {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)}
        assert given <= known, call


def test_every_plan_and_setting_loads(tmp_path):
    examples = [block for page in PAGES for block in blocks(page, "toml")]
    assert len(examples) > 1
    for example in examples:
        (tmp_path / "example.toml").write_text(example)
        load = load_plan if "[[seed]]" in example else load_settings
        assert tomllib.loads(example) and load(tmp_path / "example.toml")


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = folder / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_lines_that_are_not_run_still_exist():
    lines = [line for page in PAGES for line in commands(page)]
    assert [each for each in NOT_RUN if not any(re.search(each, line) for line in lines)] == []
