"""Run a command, hand it a canary, and see what it leaves behind."""
