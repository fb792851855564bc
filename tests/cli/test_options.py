"""The typed views of the options agree with the table that declares them."""

from collections.abc import Iterable
from typing import Literal, get_args, get_origin

import pytest

from kernelsum.settings import Options, Settings
from kernelsum.settings.options import OPTIONS

KEYWORDS = [option for option in OPTIONS.values() if "library" in option.interfaces]


def alternatives(annotation):
    """Return the members of a union, or the one type that is not a union."""
    if get_origin(annotation) in (None, Literal, tuple):
        return [annotation]
    return list(get_args(annotation))


def choices(types):
    return next((get_args(member) for member in types if get_origin(member) is Literal), ())


def test_the_views_have_the_options_of_the_table():
    names = {option.name for option in KEYWORDS}
    assert set(Options.__annotations__) == names
    assert set(Settings._fields) == {"targets", *names}
    assert {name for name, option in OPTIONS.items() if "configuration" in option.interfaces} <= names


@pytest.mark.parametrize("option", KEYWORDS, ids=lambda option: option.name)
def test_the_views_have_the_types_of_the_table(option):
    keyword = alternatives(Options.__annotations__[option.name])
    field = alternatives(Settings.__annotations__[option.name])
    assert (Iterable in map(get_origin, keyword)) == (tuple in map(get_origin, field)) == option.is_repeatable
    if option.is_repeatable:
        field = alternatives(get_args(field[0])[0])
    assert any("PathLike" in str(member) for member in keyword) == option.is_host_path
    for types in (keyword, field):
        assert (bool in types) == (option.kind == "flag")
        assert (int in types) == (option.kind == "number")
        assert (bytes in types) == (option.kind == "text-or-bytes")
        assert choices(types) == option.choices
