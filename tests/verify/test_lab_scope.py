import pytest

from tests.builders import result_of


@pytest.mark.guest
def test_tells_a_leaky_program_from_a_tidy_one(memaudit, vault, tmp_path):
    command = ["verify", "--lab", "--json", "--canary", "stdin", "--", vault, "stdin"]
    leaky = result_of(memaudit(*command, cwd=tmp_path), 1)
    assert [owner["kind"] for owner in leaky["owners"]] == ["free"]
    tidy = memaudit(*command, "say", "wipe", cwd=tmp_path)
    assert result_of(tidy, 0)["command"]["exit_status"] == 7
    assert "vault locked" in tidy.stderr
