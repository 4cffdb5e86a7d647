"""Zstandard that works wholly inside memory of ours.

Python's bindings copy their input to the heap, where a capture would find it again.
"""

import ctypes
from ctypes import c_int, c_size_t, c_void_p

from memaudit.errors import MemauditError, UnavailableError

_LEVEL = 1


class Compressor:
    def __init__(self) -> None:
        try:
            self._library = library = ctypes.CDLL("libzstd.so.1")
        except OSError:
            raise UnavailableError("libzstd is missing: install the package libzstd1") from None
        library.ZSTD_estimateCCtxSize.restype = c_size_t
        library.ZSTD_initStaticCCtx.restype = c_void_p
        library.ZSTD_initStaticCCtx.argtypes = c_void_p, c_size_t
        library.ZSTD_compressCCtx.restype = c_size_t
        library.ZSTD_compressCCtx.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_int
        self.workspace_size: int = library.ZSTD_estimateCCtxSize(_LEVEL)

    def work_in(self, workspace: memoryview) -> None:
        self._context = self._library.ZSTD_initStaticCCtx(_address(workspace), len(workspace))

    def compress(self, data: memoryview, room: memoryview) -> int:
        """Put one whole frame in `room`, and return its size."""
        size: int = self._library.ZSTD_compressCCtx(
            self._context, _address(room), len(room), _address(data), len(data), _LEVEL
        )
        # Errors are small negative numbers.
        if size > len(room):
            raise MemauditError("zstd failed: capture without compression")
        return size


def _address(view: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(view))
