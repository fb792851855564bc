"""Hash many files at once. Nothing here knows of manifests."""
