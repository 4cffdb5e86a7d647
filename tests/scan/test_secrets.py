import base64
import binascii
import json
import os
import random
import string
import subprocess
import sys
from functools import partial
from urllib.parse import quote, quote_plus

import pytest

import memaudit
from memaudit.audits.disclosure import redact
from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.errors import MemauditError
from memaudit.scanner.secrets.matcher import SecretMatcher
from memaudit.scanner.secrets.reading import Secrets
from memaudit.scanner.tally import Tally
from memaudit.scanner.window import Window

SECRET = "correct/Horse+battery staple?9Zé€~~~>"
RAW = SECRET.encode()
MIB = 1 << 20


@pytest.fixture
def scan(tmp_path):
    def run(data, listed=RAW, **query):
        (tmp_path / "image").write_bytes(data)
        (tmp_path / "secrets").write_bytes(listed)
        with Secrets() as secrets:
            secrets.read_file(tmp_path / "secrets")
            return scan_image(Query(secrets=secrets, **query), tmp_path / "image")

    return run


def recoded(encoding, text):
    return text.decode().encode(encoding)


def counts(result):
    return [(needle.copies, needle.fragments) for needle in result.needles]


@pytest.mark.parametrize(
    ("form", "data"),
    [
        *((name, SECRET.encode(name)) for name in ("utf-8", "utf-16le", "utf-16be")),
        *((name, SECRET.encode(name)) for name in ("utf-32le", "utf-32be")),
        ("hex", RAW.hex().encode()),
        ("hex", RAW.hex().upper().encode()),
        *(("url", encoded.encode()) for encoded in (quote(RAW), quote(RAW, ""), quote_plus(RAW))),
        *(("base64", base64.b64encode(b"abc"[:lead] + RAW + b"tail")) for lead in range(3)),
        ("base64", base64.urlsafe_b64encode(RAW)),
    ],
)
def test_each_form_counts_once_at_every_alignment(scan, form, data):
    result = scan(b"".join((bytes(8 + shift) + data).ljust(512, b"\0") for shift in range(8)))
    assert counts(result) == [(8, 0)]
    assert {finding.form for finding in result.findings} == {form}


@pytest.mark.parametrize(
    "encode",
    [bytes, binascii.hexlify, *(partial(recoded, name) for name in ("utf-16le", "utf-32be"))],
)
def test_any_twelve_bytes_are_a_fragment_in_each_form_and_at_every_alignment(scan, encode):
    secret = string.ascii_letters[:40].encode()
    pieces = [encode(secret[start : start + 12]) for start in range(len(secret) - 11)]
    cells = [(b"#" * shift + piece).ljust(64, b"#") for piece in pieces for shift in range(1, 9)]
    assert counts(scan(b"".join(cells), secret)) == [(0, len(cells))]


@pytest.mark.parametrize("encoding", ["utf-16le", "utf-32be"])
def test_a_wide_fragment_is_measured_in_the_secrets_own_bytes(scan, encoding):
    def found(piece, secret):
        cells = ((b"#" * n + piece.encode(encoding)).ljust(64, b"#") for n in range(1, 9))
        return counts(scan(b"".join(cells), secret.encode()))

    assert found("секрет", "мойсекретныйключ") == [(0, 8)]
    assert (
        found("секре", "мойсекретныйключ")
        == found("Window", "Windows" + "секретныйключ")
        == [(0, 0)]
    )


@pytest.mark.parametrize("lead", range(3))
def test_twelve_bytes_are_a_fragment_in_base64_at_each_offset(scan, lead):
    secret = string.ascii_letters[:40].encode()
    pieces = (b"\xf1" * lead + secret[start : start + 12] + b"\xf3" for start in range(29))
    assert counts(scan(b" ".join(map(base64.b64encode, pieces)), secret)) == [(0, 29)]


def test_half_a_secret_is_noticed_when_a_page_ends_within_a_run():
    secret = b"Pass-" + b"0" * 20 + b"-word"

    def noticed(matcher, before, after):
        pages, tally = before.rjust(4096, b"#") + b"." * 4096 + after.ljust(4096, b"."), Tally()
        matcher.match(Window(0, memoryview(pages), 0, len(pages)), tally)
        return bool(tally.edge_pieces)

    with Secrets() as secrets:
        matcher = SecretMatcher(secrets.add_values([secret]))
        assert all(noticed(matcher, secret[:cut], secret[cut:]) for cut in range(1, len(secret)))
        assert not noticed(matcher, b"0" * 4096, b"0" * 4096)


def test_three_wide_characters_are_refused_as_too_short(scan):
    with pytest.raises(MemauditError, match="4 characters"):
        scan(b"memory", "密码是".encode())


def test_ascii_in_utf16_is_not_also_the_other_byte_order(scan):
    secret = "plain-ascii-Passw0rd"
    result = scan(bytes(64) + secret.encode("utf-16le") + bytes(64), secret.encode())
    assert [(f.address, f.form, f.whole) for f in result.findings] == [(64, "utf-16le", True)]


@pytest.mark.parametrize("seed", range(8))
def test_equals_a_naive_search_for_copies_and_fragments(scan, seed):
    rng = random.Random(seed)
    secrets = [
        "".join(rng.choices(string.ascii_letters, k=rng.choice([8, 11, 12, 13, 32, 200]))).encode()
        for _ in range(rng.choice([1, 30]))
    ]
    data = bytearray(rng.randbytes(2 * MIB).translate(bytes(b | 0x80 for b in range(256))))
    expected = []
    across_blocks = [MIB - rng.randrange(12), *rng.sample(range(300, MIB - 600, 301), 200)]
    for address in [0, *across_blocks, len(data) - 12]:
        number = rng.randrange(len(secrets))
        secret = secrets[number]
        start = rng.choice([0, rng.randrange(len(secret))])
        piece = secret[start:][: rng.choice([len(secret), 11, 12, 16])][: len(data) - address]
        data[address : address + len(piece)] = piece
        if piece == secret or len(piece) >= 12:
            expected.append((address, f"secret-{number + 1}", len(piece), piece == secret))
    result = scan(bytes(data), b"\n".join(secrets))
    assert [(f.address, f.needle, f.size, f.whole) for f in result.findings] == sorted(expected)


@pytest.mark.parametrize(
    ("secret", "encoded"),
    [
        ("Pa*ss!w0~rd 1", "Pa*ss%21w0%7Erd+1"),
        ("Pa*ss!w0~rd 1", "Pa%2Ass%21w0%7Erd+1"),
        ("Pa*ss!w0~rd 1", "Pa*ss!w0%7erd+1"),
        ("Pa/ss&w0^rd#1", "Pa/ss&w0%5Erd#1"),
        ("my pass word9", "my+pass+word9"),
        ("p@ss&w0rd!2024", "p%40ss&w0rd%212024"),
        ("p@ss:w0rd,x y!", "p@ss:w0rd%2Cx%20y%21"),
        ("p@ss&w0rd!=24", "p%40ss&w0rd!%3D24"),
        ("p@ss^w0rd#x'y", "p@ss^w0rd%23x%27y"),
    ],
    ids=[
        *("browser", "PHP", ".NET", "encodeURI", "only spaces"),
        *("Go password", "Go path", "browser password", "browser query"),
    ],
)
def test_each_common_url_encoder_is_known(scan, secret, encoded):
    assert counts(scan(f"password={encoded}&next=1".encode(), secret.encode())) == [(1, 0)]


@pytest.mark.parametrize(
    "encoded",
    [r"pä\"s/s&🔑1", json.dumps('pä"s/s&🔑1'), r"p\u00e4\"s\/s&\ud83d\udd111", r"pä\"s/s\u0026🔑1"],
    ids=["JavaScript", "Python", "PHP", "Go"],
)
def test_each_common_json_encoder_is_known(scan, encoded):
    result = scan(f"password: {encoded}, next: 1".encode(), 'pä"s/s&🔑1'.encode())
    assert [(each.form, each.whole) for each in result.findings] == [("json", True)]


def test_a_few_escapes_are_no_fragment(scan):
    secret = f"{string.ascii_letters}größe{string.digits}"
    assert counts(scan(json.dumps("größer").encode(), secret.encode())) == [(0, 0)]
    assert counts(scan(json.dumps(secret[-21:-4]).encode(), secret.encode())) == [(0, 1)]


@pytest.mark.parametrize("encode", [bytes, binascii.hexlify, base64.b64encode])
@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_long_run_in_a_key_is_no_evidence(scan, encode, filler):
    rng = random.Random(2)
    head, run, tail = rng.randbytes(18), filler * 18, rng.randbytes(18)

    def found(piece):
        cells = ((b"#" * shift + encode(piece)).ljust(128, b"#") for shift in range(1, 9))
        return counts(scan(b"".join(cells), b"hex:" + binascii.hexlify(head + run + tail)))

    assert found(filler * 9999) == found(head[-3:] + run) == found(run + tail[:3]) == [(0, 0)]
    assert found(head[-9:] + run[:6]) == found(run + tail[:9]) == [(0, 8)]
    assert found(head + run + tail) == [(8, 0)]


def test_a_secret_of_little_but_runs_is_still_found_whole(scan):
    secret = b"a" * 12 + b"b" * 12 + b"c"
    cells = ((b"#" * shift + secret).ljust(64, b"#") for shift in range(1, 9))
    assert counts(scan(b"".join(cells) + b"a" * 99, secret)) == [(8, 0)]


def test_a_shared_prefix_is_no_fragment_of_the_other_secret(scan):
    listed = b"sk_live_shared_prefix_one\nsk_live_shared_prefix_two"
    assert counts(scan(b" sk_live_shared_prefix_one ", listed)) == [(1, 0), (0, 0)]
    assert counts(scan(b" sk_live_shared_prefix_ ", listed)) == [(0, 1), (0, 1)]


def test_a_binary_key_is_found_as_bytes_and_its_zeros_are_not(scan):
    key = bytes(14) + random.Random(1).randbytes(18)
    listed = b"HEX: " + key.hex(":").encode()
    assert scan(bytes(MIB), listed).verdict == "clean"
    result = scan(bytes(999) + key + b"." + key.hex().encode(), listed)
    assert [(f.address, f.form) for f in result.findings] == [(999, "bytes"), (1032, "hex")]


@pytest.mark.parametrize(
    "listed",
    [
        b"first-Secret\r\n\r\nsecond-Secret\r\n",
        b"\xef\xbb\xbffirst-Secret\n \t\nsecond-Secret",
        b"\n\n first-Secret \rsecond-Secret\t\r",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(scan, listed):
    assert counts(scan(b"<first-Secret><second-Secret><second-Secret>", listed)) == [(1, 0), (2, 0)]


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        (b"long-enough-Zq\nZq3kP0v\n", "secret-2 is too short"),
        (b"Z" * 40, "too plain"),
        (b"hex:" + b"00" * 30 + b"0102", "nearly all 00"),
        (b"\n\n", "no secret"),
        ("Zq3kP0vN8xWb".encode("utf-16"), "UTF-8"),
        ("Zq3kP0vN8xWbé".encode("latin-1"), "UTF-8"),
        (b"hex:Zq3kP0vN8xWb", "hex digits"),
        (b"Zq3kP0vN\n" * 200_000, "limit"),
    ],
    ids=range(8),
)
def test_a_bad_list_is_refused_without_quoting_it(scan, listed, cause):
    with pytest.raises(MemauditError, match=cause) as refusal:
        scan(b"memory", listed)
    assert "Zq3" not in str(refusal.value)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_output_holds_the_secret_only_when_revealed(memaudit, tmp_path, options):
    secret = "Zq3kP0vN8xWb1LmT"
    image = tmp_path / f"{secret}.raw"
    image.write_bytes(bytes(64) + secret.encode() + bytes(64))
    command = ["scan", image, "--secrets", "-", "--html", tmp_path / "page", *options]
    hidden = memaudit(*command, input=secret)
    assert hidden.returncode == 1
    assert secret[:8] not in hidden.stdout + hidden.stderr + (tmp_path / "page").read_text()
    assert secret.encode().hex(" ") in memaudit(*command, "--reveal", input=secret).stdout
    memaudit(*command, "--reveal", "--record", input=secret)
    assert secret[:8] not in memaudit("report", "--json", check=True).stdout


@pytest.mark.parametrize(
    "secret", ["0f9c2a7be1d84356a0b1c2d3e4f59687", "sh0rt-One", SECRET], ids=range(3)
)
def test_preparing_a_search_leaves_no_copy_in_our_own_heap(tmp_path, secret):
    """The heap is told to keep all that is freed, and is read once the buffers are wiped."""
    (tmp_path / "list").write_text(secret)
    script = """
import pathlib, sys
from memaudit.audits.needles import Query
from memaudit.audits.scan import Audit
from memaudit.scanner import engine
from memaudit.scanner.secrets.reading import Secrets
from memaudit.scanner.tally import Tally
from memaudit.scanner.window import Window
engine._keep_heap_warm = lambda: None
with Secrets() as secrets:
    Audit(Query(secrets=secrets.read_file(pathlib.Path("list"))))
print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    keep = os.environ | {"MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=keep, **pipes) as child:
        child.stdout.readline()
        assert counts(memaudit.scan(pid=child.pid, secrets=secret)) == [(0, 0)]


def test_a_note_that_names_the_secret_is_masked(scan):
    result = scan(b"memory")
    result.notes = [f"{SECRET} can be read only once"]
    with Secrets() as secrets:
        redact(result, SecretMatcher(secrets.add_values([SECRET])))
    assert result.notes == ["*" * len(RAW) + " can be read only once"]
