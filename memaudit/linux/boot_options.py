"""The options that the running kernel was booted with."""

import re
from pathlib import Path

_WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+')
# As the kernel's kstrtobool, which looks at two letters at most.
_TRUE, _FALSE = ("1", "y", "t", "on"), ("0", "n", "f", "of")


def kernel_command_line() -> str:
    return Path("/proc/cmdline").read_text(errors="replace")


def boot_switch(command_line: str, name: str) -> bool | None:
    """The last valid setting of a yes-or-no boot option."""
    setting = None
    for word in _WORD.findall(command_line):
        if word == "--":
            break
        key, _, value = word.replace('"', "").partition("=")
        if key.replace("-", "_") == name and value.lower().startswith(_TRUE + _FALSE):
            setting = value.lower().startswith(_TRUE)
    return setting
