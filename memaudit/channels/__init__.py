"""The places that stamps are seeded into: a file per channel."""
