"""Values and rules that every part shares. They need only the standard library, and do no I/O."""
