"""Memory images: a file per format."""
