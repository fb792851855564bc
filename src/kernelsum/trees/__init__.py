"""Trees of files: they list and read, and know nothing of manifests."""
