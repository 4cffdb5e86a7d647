"""Reading the files that users write, and writing ours so that a crash leaves no half."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from memaudit.errors import MemauditError
from memaudit.units import MIB, format_size

T = TypeVar("T")

TEXT_FILE_LIMIT = 4 * MIB


def read_text(path: Path, limit: int = TEXT_FILE_LIMIT) -> str:
    """UTF-8 text, with or without a BOM, and with any line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = "".join(islice(iter(lambda: file.read(MIB), ""), limit // MIB + 1))
    except UnicodeDecodeError:
        raise MemauditError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > limit:
        raise MemauditError(f"{path} is over the limit of {format_size(limit)}: check the name")
    return text


def read_record(path: Path, model: type[T], limit: int = TEXT_FILE_LIMIT) -> T:
    """A JSON file that memaudit itself wrote."""
    try:
        return msgspec.json.decode(read_text(path, limit), type=model)
    except (msgspec.DecodeError, RecursionError) as error:
        raise MemauditError(f"{path} is damaged ({error}): restore it, or move it away") from None


def read_toml(path: Path, model: type[T]) -> T:
    text = read_text(path)
    try:
        return msgspec.toml.decode(text, type=model)
    except (msgspec.DecodeError, MemauditError) as error:
        raise MemauditError(f"{path}: {error}") from None
    except RecursionError:
        raise MemauditError(f"{path} is nested too deeply: check the name") from None


@contextmanager
def atomic_file(path: Path, *, replace: bool = True, mode: int = 0o600) -> Iterator[int]:
    """A descriptor whose contents appear at `path`, synced, only if the block succeeds.

    The file has no name until then where the file system allows, so a kill leaves nothing.
    Without `replace`, an existing file raises FileExistsError.
    """
    with ExitStack() as stack:
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        partial = f".memaudit-{os.urandom(8).hex()}.partial"
        stack.callback(_discard, partial, folder)
        try:
            descriptor = os.open(".", os.O_RDWR | os.O_TMPFILE, mode, dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise OSError(error.errno, error.strerror, str(path)) from None
            descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        stack.callback(os.close, descriptor)
        yield descriptor
        os.fsync(descriptor)
        if not replace and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
        if not os.path.lexists(path.with_name(partial)):
            os.link(f"/proc/self/fd/{descriptor}", partial, dst_dir_fd=folder)
        os.rename(partial, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)


@contextmanager
def exclusive(folder: Path, complaint: str | None = None) -> Iterator[None]:
    """One process at a time: another is refused with `complaint`, or else waits its turn."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if complaint else 0))
        except BlockingIOError:
            raise MemauditError(complaint) from None
        yield
    finally:
        os.close(descriptor)


def _discard(name: str, folder: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def bypass_cache(descriptor: int) -> bool:
    """Whether the file system allows it. Reads and writes must then be aligned."""
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
        return True
    return False


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    """Write with no buffering, so that no copy is left in this process."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def write_atomically(path: Path, data: bytes, *, replace: bool = True, mode: int = 0o600) -> None:
    with atomic_file(path, replace=replace, mode=mode) as descriptor:
        write_all(descriptor, data)
