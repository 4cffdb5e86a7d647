"""A session that leaves nothing. docs/remedies.md says what it covers."""
