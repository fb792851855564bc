"""Values and rules that every part shares. Only the standard library, and no I/O."""
