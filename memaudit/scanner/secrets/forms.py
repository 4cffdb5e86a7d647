"""The forms that a secret takes in memory, each built a few bytes at a time.

Encoding a whole secret in one call would leave it in Python's heap, for a live scan to find.
"""

import json
from binascii import b2a_base64
from collections.abc import Iterable, Iterator
from itertools import accumulate
from string import ascii_letters, digits
from typing import NamedTuple

from memaudit.scanner.secrets.reading import Secret, characters

FRAGMENT = 12
"""The fewest bytes of a secret that count as a fragment."""


class Form(NamedTuple):
    name: str
    fragment: int
    """How many bytes of this form carry FRAGMENT bytes of the secret."""
    pieces: Iterable[bytes]
    alignment: int = 1


def _byte_table(encoded: Iterable[str]) -> list[bytes]:
    return [each.encode() for each in encoded]


_STANDARD, _URL_SAFE = (bytes.maketrans(b"+/", last_two) for last_two in (b"+/", b"-_"))
_EVERY_BYTE = [bytes([value]) for value in range(256)]
_WIDE = {"utf-16le": 2, "utf-16be": 2, "utf-32le": 4, "utf-32be": 4}
_ASCII = 128
_ASCII_TABLES = {name: [chr(value).encode(name) for value in range(_ASCII)] for name in _WIDE}
# Fewer than the shortest secret.
_BYTES_TO_BASE64_AT_ONCE = 6
_ALPHANUMERIC = set(f"{ascii_letters}{digits}".encode())
_HEX_TABLES = [_byte_table(format(value, case) for value in range(256)) for case in ("02x", "02X")]


def _url_table(safe: str, space: str = "%20", case: str = "02X") -> list[bytes]:
    kept = {each: each for each in f"{ascii_letters}{digits}-_.{safe}"} | {" ": space}
    return _byte_table(kept.get(chr(value), f"%{value:{case}}") for value in range(256))


# Encoders disagree on what is safe.
_URL_TABLES = [
    _url_table("~"),  # RFC 3986
    _url_table("~", case="02x"),
    _url_table("~/"),  # paths
    _url_table("~", "+"),  # forms in Python and Go
    _url_table("*", "+"),  # forms in browsers and Java
    _url_table("", "+"),  # forms in PHP
    _url_table("!*()", "+", "02x"),  # forms in .NET
    _url_table("~!*'()"),  # encodeURIComponent
    _url_table("~!*'();/?:@&=+$,#"),  # encodeURI
    _url_table("~$&+,;="),  # passwords in Go's URLs
    _url_table("~$&+:=@"),  # parts of a path in Go
    _url_table("~!$%&'()*+,"),  # passwords in browsers' URLs
    _url_table("~!$%&()*+,/:;=?@[\\]^`{|}"),  # queries in browsers
    [b"%" + each for each in _HEX_TABLES[1]],
]

# Whether an encoder escapes all that is not ASCII, and what else it does.
_JSON_STYLES: list[tuple[bool, dict[str, str]]] = [
    (False, {}),  # JavaScript
    (True, {}),  # Python
    (True, {"/": r"\/"}),  # PHP
    (False, {each: rf"\u{ord(each):04x}" for each in "<>&"}),  # Go
]
_SAME_IN_JSON = set(range(ord(" "), ord("~") + 1)) - set(b'"\\/<>&')


def forms(secret: Secret) -> Iterator[Form]:
    """Where two forms match the same bytes, the earlier one is reported."""
    value = secret.value
    yield Form("utf-8" if secret.is_text else "bytes", FRAGMENT, _through(_EVERY_BYTE, value))
    if secret.is_text:
        count = _characters_in_a_fragment(value)
        for name, width in _WIDE.items():
            yield Form(name, max(count * width, FRAGMENT), _encoded(value, name), width)
    for table in _HEX_TABLES:
        yield Form("hex", FRAGMENT * 2, _through(table, value))
    # Most encoders agree on any one secret.
    telling = bytes({*value} - _ALPHANUMERIC | {ord("a")})
    for table in {b"".join(_through(each, telling)): each for each in _URL_TABLES}.values():
        # Even one of the same size may differ, by a + for a space.
        size = sum(map(len, _through(table, value)))
        if size > len(value) or ord(" ") in value:
            yield Form("url", FRAGMENT * size // len(value), _through(table, value))
    for alphabet in (_STANDARD, _URL_SAFE):
        for offset in range(3):
            # One of its characters may depend on a neighbour.
            yield Form("base64", FRAGMENT * 4 // 3 - 1, _base64(value, offset, alphabet))
    if secret.is_text and not _SAME_IN_JSON.issuperset(telling):
        for style in _JSON_STYLES:
            # A few escapes in a row, as any text may have, must not pass for a fragment.
            added = sum(map(len, _json(value, *style))) - len(value)
            yield Form("json", min(FRAGMENT + added, FRAGMENT * 6), _json(value, *style))


def _characters_in_a_fragment(value: memoryview) -> int:
    """The fewest that carry FRAGMENT bytes, wherever in the secret they start."""
    if max(value) < _ASCII:
        return FRAGMENT
    ends = [0, *accumulate(len(each.encode()) for each in characters(value))]
    enough = (
        count
        for count in range(1, FRAGMENT)
        if all(end - start >= FRAGMENT for start, end in zip(ends, ends[count:], strict=False))
    )
    return next(enough, FRAGMENT)


def _through(table: list[bytes], value: Iterable[int]) -> Iterator[bytes]:
    return map(table.__getitem__, value)


def _encoded(value: memoryview, encoding: str) -> Iterator[bytes]:
    if max(value) < _ASCII:
        return _through(_ASCII_TABLES[encoding], value)
    return (each.encode(encoding) for each in characters(value))


def _json(value: memoryview, only_ascii: bool, escapes: dict[str, str]) -> Iterator[bytes]:
    for each in characters(value):
        yield (escapes.get(each) or json.dumps(each, ensure_ascii=only_ascii)[1:-1]).encode()


def _base64(value: memoryview, offset: int, alphabet: bytes) -> Iterator[bytes]:
    """After `offset` other bytes, and without the characters that depend on its neighbours."""
    for start in range(-offset, len(value), _BYTES_TO_BASE64_AT_ONCE):
        before = max(-start, 0)
        group = bytes(before) + value[start + before : start + _BYTES_TO_BASE64_AT_ONCE]
        yield b2a_base64(group).translate(alphabet)[-(-before * 4 // 3) : len(group) * 4 // 3]
