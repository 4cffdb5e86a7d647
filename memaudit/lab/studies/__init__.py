"""Matrices of settings against channels, measured in guests. Each study is a module's `STUDY`."""
