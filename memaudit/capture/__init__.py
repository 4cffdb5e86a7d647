"""Live sources: a file per collector."""
