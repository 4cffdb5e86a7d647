"""Whole jobs, built from the parts."""
