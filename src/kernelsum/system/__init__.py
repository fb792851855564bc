"""Threads, child processes and atomic writes. Nothing here knows of digests or manifests."""
