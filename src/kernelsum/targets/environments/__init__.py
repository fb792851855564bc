"""Installations: environments, their site-packages, and single distributions in them."""
