"""Who holds an address: a file per kind of owner."""
