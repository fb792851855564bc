"""Container images, read in place."""
