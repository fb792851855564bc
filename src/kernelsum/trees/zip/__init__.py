"""Wheels and zips, read in place."""
