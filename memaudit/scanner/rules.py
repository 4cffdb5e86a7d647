"""YARA rules, run by YARA-X on one window at a time."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import yara_x

from memaudit.arrays import is_blank
from memaudit.buffer import LockedBytes, OwnFile
from memaudit.errors import MemauditError
from memaudit.files import read_text
from memaudit.scanner.tally import FIRST_RULE, FORMS, Tally, make_hits
from memaudit.scanner.window import Window
from memaudit.state import data_folder
from memaudit.units import KIB, MIB

_SUFFIXES = (".yar", ".yara")
_FILE_LIMIT = 64 * MIB
_REACH = 8 * KIB
_SLICE = 512 * KIB
# YARA-X tells Python neither which rules are private nor what their conditions are.
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/|/(?:\\.|[^/\\\n])+/', re.DOTALL)
_PRIVATE_RULE = re.compile(r"\bprivate\s+(?:global\s+)?rule\s+(\w+)")
_ABOUT_FILES = re.compile(
    r"\bfilesize\b|\bat\s+0\b|\bu?int\d+(?:be)?\s*\(\s*0\s*\)|\b(?:pe|elf|macho|dotnet)\."
)


def _files_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Unlike `rglob`, this follows links, and fails on a folder that it cannot list."""
    seen.add(folder.resolve())
    for each in sorted(folder.iterdir()):
        if each.is_dir():
            yield from () if each.resolve() in seen else _files_under(each, seen)
        elif each.suffix.lower() in _SUFFIXES:
            yield each


def _rule_files(name: str) -> list[Path]:
    path = Path(name)
    if path.exists() and not path.is_dir():
        return [path]
    if name and path.exists() and (files := list(_files_under(path, set()))):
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


def _compile(texts: dict[Path, str]) -> yara_x.Rules:
    """Each file's namespace is its number."""
    compiler = yara_x.Compiler()
    for folder in dict.fromkeys(file.parent for file in texts):
        compiler.add_include_dir(str(folder))
    for index, (file, text) in enumerate(texts.items()):
        compiler.new_namespace(str(index))
        try:
            compiler.add_source(text)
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
        texts = {file: read_text(file, _FILE_LIMIT) for file in files}
        rules = _compile(texts)
        code = [_NOT_CODE.sub(" ", text) for text in texts.values()]
        # A private rule never reports a match, so as a needle it would always seem absent.
        private = [set(_PRIVATE_RULE.findall(each)) for each in code]
        public = (rule for rule in rules if rule.identifier not in private[int(rule.namespace)])
        # Rules of one name in several files are one needle.
        self.names = list(dict.fromkeys(rule.identifier for rule in public))
        if not self.names:
            raise MemauditError(f"there is no rule that can report a match in {', '.join(names)}")
        self.notes = [
            f"rules in {file.name} test a file's start, size or format, which memory does not have"
            for file, each in zip(files, code, strict=True)
            if _ABOUT_FILES.search(each)
        ]
        self._numbers = {name: FIRST_RULE + index for index, name in enumerate(self.names)}
        # Held, so that a live scan does not find the rules in their own files.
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
        matches = [] if self._zeros_match else self._scan(window, self._copy)
        # A greedy pattern runs on into the padding, which hides the shorter match that is real.
        if self._zeros_match or any(max(map(sum, spans.items())) > size for _, spans in matches):
            matches = self._scan(window, LockedBytes(size))
        for name, spans in matches:
            starts, sizes = np.array(list(spans.items())).T
            kept = (window.start <= starts) & (starts < window.stop)
            needle, form = self._numbers[name], FORMS.index("rule")
            sizes = sizes[kept].clip(1)
            tally.hits.append(make_hits(window.address, starts[kept], needle, sizes, form))

    def _scan(self, window: Window, copy: LockedBytes) -> list[tuple[str, dict[int, int]]]:
        """Each rule that holds, with the length of its match at each offset."""
        with copy.holding(window.data) as data:
            try:
                rules = self._scanner.scan(data).matching_rules
            except yara_x.ScanError as error:
                raise MemauditError(f"a rule failed at {window.address:#x}: {error}") from None
        # A condition can hold with no string, and must still be found.
        whole = {window.start: window.stop - window.start}
        return [
            (
                rule.identifier,
                {m.offset: m.length for pattern in rule.patterns for m in pattern.matches} or whole,
            )
            for rule in rules
        ]


def _own_files(files: list[Path]) -> Iterator[OwnFile]:
    for path in files:
        if path.is_file() and path.stat().st_size:
            with path.open("rb", 0) as file:
                yield OwnFile(file.fileno())
