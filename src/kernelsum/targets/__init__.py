"""What a path is. The user sets the scope, and the tree only decides which rules apply within it."""
