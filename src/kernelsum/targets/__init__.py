"""Turn the paths that the user names into targets.

The user decides what is checked. The files in a tree only decide which rules apply within that scope.
"""
