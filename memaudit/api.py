"""The public Python API. Everything else in the package may change between releases."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from io import FileIO
from pathlib import Path
from typing import Literal

import msgspec

from memaudit.audits import targets
from memaudit.audits.needles import Query
from memaudit.errors import MemauditError
from memaudit.result import Result
from memaudit.runs import parse_run_id
from memaudit.scanner.secrets.reading import Secrets

__all__ = ["MemauditError", "Result", "scan", "verify"]

PathLike = str | os.PathLike[str]
SecretValues = str | bytes | Iterable[str | bytes]
Rules = PathLike | Iterable[PathLike]


def scan(
    image: PathLike | None = None,
    *,
    pid: int | None = None,
    secrets: SecretValues = (),
    rules: Rules = (),
    run: str | None = None,
    owners: bool = True,
) -> Result:
    """Scan an image, a process, or with neither this machine, as `memaudit scan` does."""
    if image is not None and pid is not None:
        raise MemauditError("scan one thing at a time: an image or a pid")
    with Secrets() as listed:
        query = Query(
            runs=[parse_run_id(run)] if run else [],
            secrets=listed.add_values(_secret_list(secrets)),
            rules=_rule_list(rules),
            owners=owners,
        )
        if image is not None:
            return targets.scan_image(query, Path(image))
        if pid is not None:
            return targets.scan_process(query, pid)
        return targets.scan_collected(query)


def verify(
    command: Sequence[PathLike],
    *,
    canary: str | None = None,
    secrets: SecretValues = (),
    rules: Rules = (),
    scope: Literal["process", "machine", "lab"] = "process",
    when: str | None = None,
) -> Result:
    """Run a command as `memaudit verify` does. Its output goes to standard error."""
    if isinstance(command, str):
        raise MemauditError("give the command as a list of its arguments")
    options = ["--lab" if scope == "lab" else f"--scope={scope}"]
    options += [f"--rules={each}" for each in _rule_list(rules)]
    options += [f"--{name}={text}" for name, text in (("canary", canary), ("when", when)) if text]
    # Another process does the work, since it takes over its children and its signals.
    with FileIO(os.memfd_create("secrets"), "w") as file:
        for secret in _secret_list(secrets):
            data = secret.encode() if isinstance(secret, str) else secret
            file.write(f"hex:{data.hex()}\n".encode())
        if size := file.tell():
            options.append(f"--secrets=/proc/{os.getpid()}/fd/{file.fileno()}")
        try:
            return _run_verify([*options, "--", *command])
        finally:
            os.pwrite(file.fileno(), bytes(size), 0)


def _run_verify(arguments: Sequence[PathLike]) -> Result:
    memaudit = [sys.executable, "-P", "-m", "memaudit"]
    done = subprocess.run([*memaudit, "verify", "--json", *arguments], capture_output=True)
    output = done.stderr.decode(errors="replace")
    if not done.stdout:
        raise MemauditError(output.rpartition("memaudit: ")[2].strip())
    sys.stderr.write(output)
    return msgspec.json.decode(done.stdout, type=Result)


def _secret_list(secrets: SecretValues) -> Iterable[str | bytes]:
    return [secrets] if isinstance(secrets, str | bytes) else secrets


def _rule_list(rules: Rules) -> list[str]:
    return [
        os.fspath(each) for each in ([rules] if isinstance(rules, str | os.PathLike) else rules)
    ]
