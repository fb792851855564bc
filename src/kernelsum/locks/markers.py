"""Evaluate environment markers for a target of which only some things are known.

packaging fills in whatever it is not told from the machine that it runs on, which may have nothing in common
with the target. So each comparison is evaluated by itself, with every value that the target may have.
"""

import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from packaging.markers import Marker

# The values that each variable of a marker may have. A value is a string, or a set of groups.
# Nothing is known of a variable that is left out.
PossibleValues = Mapping[str, Collection[Any]]

# One comparison in a marker, as packaging spells it. One side is a variable, and the other is quoted.
_COMPARISON = re.compile(
    r"""(?:"[^"]*"|'[^']*'|(?P<left>\w+)) (?:[<>=!~]+|in|not in) (?:"[^"]*"|'[^']*'|(?P<right>\w+))"""
)
# Comparisons that stand in for a result. They give the same answer on every machine.
_TRUE = 'os_name != ""'
_FALSE = 'os_name == ""'


def surely_holds(marker: str, possible: PossibleValues) -> bool:
    """Tell whether a marker holds, whichever of the possible values the target has. An empty marker does.

    Markers join comparisons only with `and` and `or`. So a marker that holds when each doubtful comparison
    is taken for false holds in every case.
    """
    if not marker:
        return True
    try:
        normal_marker = str(Marker(marker))
        decided_marker = _COMPARISON.sub(partial(_decide, possible), normal_marker)
        return Marker(decided_marker).evaluate()
    except ValueError, SyntaxError, RecursionError:
        return False


def _decide(possible: PossibleValues, comparison: re.Match[str]) -> str:
    """Return the stand-in for a comparison, which is true only if it holds for every possible value."""
    variable = comparison["left"] or comparison["right"]
    values = possible.get(variable)
    if not values or (comparison["left"] and comparison["right"]):
        return _FALSE
    marker = Marker(comparison[0])
    try:
        holds = all(marker.evaluate({variable: value}, context="lock_file") for value in values)
    except ValueError, AssertionError:
        # packaging refuses some comparisons that it parses, such as a set of groups with `==`.
        return _FALSE
    return _TRUE if holds else _FALSE
