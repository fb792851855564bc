import pytest

from kernelsum.formats.json_document import load_json

REPEATING = '{"outer": {"b": 1, "a": 2, "b": 3, "a": 4}}'


@pytest.mark.parametrize(
    ("text", "says"),
    [("", "Expecting value"), (b'"\xff"', "decode"), ("[" * 1_000_000, "recursion|Stack overflow")],
    ids=["empty", "not text", "too deep"],
)
def test_all_invalid_json_raises_one_kind_of_error(text, says):
    with pytest.raises(ValueError, match=says):
        load_json(text)


def test_repeated_keys_are_reported_to_a_caller_who_asks():
    repeats = []
    assert load_json(REPEATING, on_repeat=repeats.append) == {"outer": {"a": 4, "b": 3}}
    assert [repeat.repeated_keys() for repeat in repeats] == [["b", "a"]]
    assert repeats[0].with_first_values() == {"a": 2, "b": 1}
