"""Scans over time: how they are kept, and what they show together."""
