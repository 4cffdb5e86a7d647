"""Volatility 3 plugins. Code that drives Volatility falls under its licence, the VSL."""

from pathlib import Path

# It has no __init__.py, and nor has linux/ in it: one would hide Volatility's own Linux plugins.
PLUGINS = Path(__file__).parent / "plugins"
