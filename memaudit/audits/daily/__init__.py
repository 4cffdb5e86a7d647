"""The scan that a scheduler runs, and its installation."""
