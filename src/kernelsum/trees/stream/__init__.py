"""Tars that can only be read from the start, and what one pass remembers of them."""
