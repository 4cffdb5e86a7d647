"""A thin file per command. Each imports what it needs inside its function, to keep help fast."""
