"""The kernel in a source, opened with no symbol files."""
