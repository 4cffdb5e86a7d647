"""One pass over a source for stamps, secrets and rules."""
