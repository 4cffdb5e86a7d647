"""The real `vol` command, with our plugins and with our symbol tables."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import jsonschema
import pytest
from volatility3 import schemas

from memaudit import stamp
from tests.owners.planted import marker, shared_guest


@pytest.fixture
def vol(tmp_path):
    # Where jsonschema is installed, Volatility takes a minute to validate each new symbol table.
    (tmp_path / "jsonschema.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}

    def run(*arguments):
        program = Path(sysconfig.get_path("scripts")) / "vol"
        options = ["--quiet", "--offline", "--cache-path", tmp_path, "--renderer", "json"]
        return subprocess.run(
            [program, *options, *arguments], capture_output=True, text=True, env=environment
        )

    return run


@pytest.fixture(scope="module")
def plugins():
    return subprocess.check_output([sys.executable, "-m", "memaudit.volatility"], text=True).strip()


def rows(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def stamped(tmp_path):
    data = bytearray(16384)
    stamp.fill(memoryview(data)[4096:8192], stamp.Series("0badcafe", "ram"))
    (tmp_path / "an image").write_bytes(data + data[4096:4128])
    return tmp_path / "an image"


@pytest.mark.slow
def test_stamps_are_counted_with_no_symbol_table(vol, plugins, stamped):
    (row,) = rows(vol("-p", plugins, "-f", stamped, "linux.memaudit.Stamps"))
    assert (row["Run"], row["Channel"], row["Copies"], row["Distinct"]) == (
        "0badcafe",
        "ram",
        129,
        128,
    )


@pytest.mark.slow
def test_a_broken_rule_file_is_an_error(vol, plugins, stamped, tmp_path):
    (tmp_path / "broken.yar").write_text("rule {")
    arguments = ["linux.memaudit.Owners", "--yara-file", tmp_path / "broken.yar"]
    done = vol("-p", plugins, "-f", stamped, *arguments)
    assert done.returncode != 0
    assert "broken.yar, line 1" in done.stderr


@pytest.mark.slow
def test_a_cut_image_is_not_passed_off_as_whole(vol, plugins, tmp_path):
    header = b"EMiL\1\0\0\0" + bytes(8) + (8191).to_bytes(16, "little")
    (tmp_path / "cut.lime").write_bytes(header + bytes(4096))
    done = vol("-p", plugins, "-f", tmp_path / "cut.lime", "linux.memaudit.Stamps")
    assert rows(done) == []
    assert "cut short" in done.stderr


@pytest.mark.guest
def test_yara_hits_get_their_owners(vol, plugins, tmp_path, tmp_path_factory):
    planted = shared_guest("6.1", tmp_path_factory)
    rule = tmp_path / "heap.yar"
    rule.write_text(f'rule heap {{ strings: $a = "{marker("heap").decode()}" condition: $a }}')
    start = ["-p", plugins, "-f", planted.image]
    truth = planted.truth["heap"]
    (row,) = rows(vol(*start, "linux.memaudit.Findings", "--yara-file", rule))
    assert (row["Offset"], row["Virtual"]) == (truth["address"], truth["virtual_address"])
    assert (row["PIDs"], row["Path"]) == (str(truth["pids"][0]), "[heap]")
    (total,) = rows(vol(*start, "linux.memaudit.Owners", "--yara-file", rule))
    assert (total["Needle"], total["Owner"], total["Count"]) == ("heap", row["Owner"], 1)


@pytest.mark.guest
@pytest.mark.parametrize("series", ["6.1", "6.12"])
def test_stock_plugins_work_with_our_symbols(memaudit, vol, series, tmp_path, tmp_path_factory):
    planted = shared_guest(series, tmp_path_factory)
    written = memaudit("symbols", planted.image, "-o", tmp_path / "symbols")
    assert written.returncode == 0, written.stderr
    assert Path(written.stdout.strip()).parent == tmp_path / "symbols"
    start = ["-s", tmp_path / "symbols", "-f", planted.image]
    (mapper,), (opener,) = planted.truth["heap"]["pids"], planted.truth["file-open"]["pids"]

    names = {row["PID"]: row["COMM"] for row in rows(vol(*start, "linux.pslist"))}
    assert (names[1], names[mapper], names[opener]) == ("init", "private_memory", "files")
    paths = {row["Path"] for row in rows(vol(*start, "linux.lsof", "--pid", str(opener)))}
    assert "/disk/open" in paths
    maps = rows(vol(*start, "linux.proc.Maps", "--pid", str(mapper)))
    for name, path in (("stack", "[stack]"), ("private-copy", "/disk/private")):
        address = planted.truth[name]["virtual_address"]
        assert [row["File Path"] for row in maps if row["Start"] <= address < row["End"]] == [path]


@pytest.mark.guest
@pytest.mark.extended
def test_the_symbol_table_fits_its_schema(memaudit, tmp_path, tmp_path_factory):
    written = memaudit("symbols", shared_guest("6.1", tmp_path_factory).image, "-o", tmp_path)
    table = json.loads(Path(written.stdout.strip()).read_text())
    schema = Path(schemas.__file__).with_name(f"schema-{table['metadata']['format']}.json")
    jsonschema.validate(table, json.loads(schema.read_text()))
