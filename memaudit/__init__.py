"""Find what is still in a Linux machine's memory, where, and who holds it."""

__version__ = "0.1.0"
