"""`info` and `symbols` on files that hold no kernel."""

import json


def test_info_says_why_there_is_no_kernel(memaudit, tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(8192))
    done = memaudit("info", tmp_path / "zeros", "--json")
    info = json.loads(done.stdout)
    assert (done.returncode, info["format"], info["kernel"]) == (0, "flat", None)
    assert info["ranges"] == [{"start": 0, "end": 8192}]
    assert any("VMCOREINFO" in note for note in info["notes"])


def test_info_shows_what_a_cut_image_lacks(memaudit, tmp_path):
    header = b"EMiL\1\0\0\0" + (4096).to_bytes(8, "little") + (12287).to_bytes(16, "little")
    (tmp_path / "cut.lime").write_bytes(header + bytes(4096))
    info = json.loads(memaudit("info", tmp_path / "cut.lime", "--json").stdout)
    assert [(gap["start"], gap["end"]) for gap in info["gaps"]] == [(8192, 12288)]
    assert "cut short" in memaudit("info", tmp_path / "cut.lime").stdout


def test_symbols_writes_nothing_without_a_kernel(memaudit, tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(8192))
    done = memaudit("symbols", tmp_path / "zeros", "-o", tmp_path / "out")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "VMCOREINFO" in done.stderr
    assert not (tmp_path / "out").exists()
