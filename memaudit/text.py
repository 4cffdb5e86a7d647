"""Text from an image or a user, made safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def decode_name(name: bytes) -> str:
    """A path or process name as text that JSON and SQLite accept, whatever its bytes."""
    return name.decode(errors="backslashreplace")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
