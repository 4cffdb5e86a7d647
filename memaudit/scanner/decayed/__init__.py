"""Recognise stamps whose bits have flipped. docs/retention.md derives the limits used here."""
