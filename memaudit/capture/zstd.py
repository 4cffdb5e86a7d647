"""Zstandard that works wholly inside memory of ours.

Python's bindings copy their input to the heap, where a capture would find it again.
"""

from ctypes import c_int, c_size_t, c_void_p

from memaudit.errors import MemauditError
from memaudit.linux.c import address_of, load_library

_LEVEL = 1


class Compressor:
    def __init__(self) -> None:
        self._library = library = load_library("libzstd.so.1", "libzstd1")
        library.ZSTD_estimateCCtxSize.restype = c_size_t
        library.ZSTD_initStaticCCtx.restype = c_void_p
        library.ZSTD_initStaticCCtx.argtypes = c_void_p, c_size_t
        library.ZSTD_compressCCtx.restype = c_size_t
        library.ZSTD_compressCCtx.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_int
        self.workspace_size: int = library.ZSTD_estimateCCtxSize(_LEVEL)

    def work_in(self, workspace: memoryview) -> None:
        self._context = self._library.ZSTD_initStaticCCtx(address_of(workspace), len(workspace))

    def compress(self, data: memoryview, room: memoryview) -> int:
        """Put one whole frame in `room`, and return its size."""
        size: int = self._library.ZSTD_compressCCtx(
            self._context, address_of(room), len(room), address_of(data), len(data), _LEVEL
        )
        # Errors are small negative numbers.
        if size > len(room):
            raise MemauditError("zstd failed: capture without compression")
        return size
