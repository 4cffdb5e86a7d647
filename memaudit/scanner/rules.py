"""YARA rules, run by YARA-X on one window at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import yara_x

from memaudit.buffer import LockedBytes, OwnFile
from memaudit.errors import MemauditError
from memaudit.files import read_text
from memaudit.scanner.arrays import is_blank
from memaudit.scanner.tally import FIRST_RULE, FORMS, Tally, make_hits
from memaudit.scanner.window import Window
from memaudit.state import data_folder
from memaudit.units import KIB, MIB

_SUFFIXES = (".yar", ".yara")
_FILE_LIMIT = 64 * MIB
_REACH = 8 * KIB
_SLICE = 512 * KIB


def _rule_files(name: str) -> list[Path]:
    path = Path(name)
    if path.exists() and not path.is_dir():
        return [path]
    if files := sorted(each for each in path.rglob("*") if each.suffix.lower() in _SUFFIXES):
        return files
    packs = {each.stem: each for each in sorted(data_folder("rules").glob("*.yar"))}
    if name.lower() == "all":
        # Stamps are counted anyway; that pack is for other YARA scanners.
        return [file for pack, file in packs.items() if pack != "stamps"]
    if name.lower() in packs:
        return [packs[name.lower()]]
    raise MemauditError(
        f"no rules {name!r}: give a file, a folder of .yar files, all, or {', '.join(packs)}"
    )


def _compile(files: list[Path]) -> yara_x.Rules:
    compiler = yara_x.Compiler()
    for folder in dict.fromkeys(file.parent for file in files):
        compiler.add_include_dir(str(folder))
    for index, file in enumerate(files):
        compiler.new_namespace(str(index))
        try:
            compiler.add_source(read_text(file, _FILE_LIMIT))
        except yara_x.CompileError:
            error = compiler.errors()[0]
            label = error["labels"][0]
            raise MemauditError(
                f"{file}, line {label['line']}: {error['title']} ({label['text']})"
            ) from None
    return compiler.build()


class RuleMatcher:
    reach = _REACH

    def __init__(self, names: Sequence[str]) -> None:
        files = list({f.resolve(): f for name in names for f in _rule_files(name)}.values())
        rules = _compile(files)
        # Rules of one name in several files are one needle.
        self.names = list(dict.fromkeys(rule.identifier for rule in rules))
        if not self.names:
            raise MemauditError(f"there is no rule in {', '.join(names)}")
        self._numbers = {name: FIRST_RULE + index for index, name in enumerate(self.names)}
        self._rule_text = list(_own_files(files))
        self._scanner = yara_x.Scanner(rules)
        self._scanner.max_matches_per_pattern(_SLICE + 2 * _REACH)
        self._copy = LockedBytes(_SLICE + 2 * _REACH)
        with self._copy.holding(memoryview(b"")) as zeros:
            self._zeros_match = bool(self._scanner.scan(zeros).matching_rules)

    def match(self, window: Window, tally: Tally) -> None:
        for start in range(window.start, window.stop, _SLICE):
            stop = min(start + _SLICE, window.stop)
            first = max(start - _REACH, 0)
            data = window.data[first : stop + _REACH]
            self._match_slice(
                Window(window.address + first, data, start - first, stop - first), tally
            )

    def _match_slice(self, window: Window, tally: Tally) -> None:
        size = len(window.data)
        if not self._zeros_match and is_blank(np.frombuffer(window.data, np.uint8)):
            return
        with self._copy.holding(window.data) as data:
            try:
                rules = self._scanner.scan(data).matching_rules
            except yara_x.ScanError as error:
                raise MemauditError(f"a rule failed at {window.address:#x}: {error}") from None
        for rule in rules:
            spans = {m.offset: m.length for pattern in rule.patterns for m in pattern.matches}
            # A condition can hold with no string, and must still be found.
            spans = spans or {window.start: window.stop - window.start}
            starts, sizes = np.array(list(spans.items())).T
            kept = (window.start <= starts) & (starts < window.stop) & (starts + sizes <= size)
            needle, form = self._numbers[rule.identifier], FORMS.index("rule")
            sizes = sizes[kept].clip(1)
            tally.hits.append(make_hits(window.address, starts[kept], needle, sizes, form))


def _own_files(files: list[Path]) -> Iterator[OwnFile]:
    for path in files:
        if path.is_file() and path.stat().st_size:
            with path.open("rb", 0) as file:
                yield OwnFile(file.fileno())
