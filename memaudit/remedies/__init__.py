"""What this machine retains, and the means to clear it."""
