"""What a path is: each target gives a tree, its outermost manifests and what they must list."""
