"""A connection to a local X server, through libxcb.

The Python bindings copy every request into objects that cannot be wiped. libxcb sends a large
request straight from the caller's buffer.
"""

import ctypes
import re
from ctypes import POINTER, Structure, c_int, c_uint8, c_uint16, c_uint32, c_void_p

from memaudit.errors import MemauditError, UnavailableError
from memaudit.linux.c import libc, load_library


class Screen(Structure):
    _fields_ = (
        ("root", c_uint32),
        ("colours_and_masks", c_uint32 * 4),
        ("sizes_and_maps", c_uint16 * 6),
        ("root_visual", c_uint32),
        ("backing_stores", c_uint8),
        ("save_unders", c_uint8),
        ("root_depth", c_uint8),
    )


class _ScreenIterator(Structure):
    _fields_ = (("data", POINTER(Screen)), ("remaining", c_int), ("index", c_int))


class Connection:
    def __init__(self, display: str) -> None:
        # Even localhost:10 is the far end of an ssh tunnel.
        if not (local := re.fullmatch(r"(?:unix/?)?(:\d+)(?:\.\d+)?", display)):
            raise UnavailableError(f"the display {display} is not local: set DISPLAY like :0")
        load_library("libxcb.so.1", "libxcb1")
        # Its handle finds the functions of libxcb too.
        self._library = load_library("libxcb-shm.so.0", "libxcb-shm0")
        for name in ("connect", "get_setup", "request_check"):
            getattr(self._library, f"xcb_{name}").restype = c_void_p
        self._library.xcb_generate_id.restype = c_uint32
        self._library.xcb_setup_roots_iterator.restype = _ScreenIterator
        # Naming the protocol stops libxcb from trying TCP next.
        self._handle = c_void_p(self._library.xcb_connect(f"unix/{local[1]}".encode(), None))
        if self._call("connection_has_error"):
            raise UnavailableError(
                f"no X server lets us in at {display}: check DISPLAY and XAUTHORITY"
            )
        setup = c_void_p(self._call("get_setup"))
        self.screen: Screen = self._library.xcb_setup_roots_iterator(setup).data.contents

    def close(self) -> None:
        self._call("disconnect")

    def new_id(self) -> int:
        return self._call("generate_id")

    def request(self, name: str, *arguments: object) -> None:
        """Send a request that has no reply, and wait until the server has carried it out."""
        error = self._call("request_check", self._call(f"{name}_checked", *arguments))
        if error or self._call("connection_has_error"):
            raise MemauditError(f"the X server failed at {name}: see its log, or seed less")

    def query(self, name: str, *arguments: object) -> bytes | None:
        """The first 32 bytes of the reply, if there is one."""
        getattr(self._library, f"xcb_{name}_reply").restype = c_void_p
        if not (reply := self._call(f"{name}_reply", self._call(name, *arguments), None)):
            return None
        head = ctypes.string_at(reply, 32)
        libc.free(c_void_p(reply))
        return head

    def _call(self, name: str, *arguments: object) -> int:
        return getattr(self._library, f"xcb_{name}")(self._handle, *arguments) or 0
