"""Hash many files at once, on all cores. Nothing here knows of manifests."""
