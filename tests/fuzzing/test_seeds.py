"""The fuzzers' seeds, whole and damaged, without the fuzzer."""

import pytest

from tests.fuzzing.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_inputs_end_in_a_finding_or_a_clear_error(tmp_path, name):
    target, seeds = TARGETS[name]
    inputs = list(seeds(name))
    assert inputs
    for data in inputs:
        for damaged in (data, data[: len(data) // 2], data[1:]):
            target(damaged, tmp_path)
