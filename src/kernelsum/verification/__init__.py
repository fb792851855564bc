"""The stages of a verification: load, plan, hash, compare, explain."""
