"""The fuzzers' seeds, and every input that has shown a fault, without the fuzzer."""

import pytest

from tests import fuzz


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_inputs_end_in_a_finding_or_a_clear_error(tmp_path, name):
    kept = [path.read_bytes() for path in sorted((fuzz.PROJECT / "tests/data/fuzz" / name).glob("*"))]
    inputs = [*fuzz.seeds(name), *kept]
    assert inputs
    for data in inputs:
        for damaged in (data, data[: len(data) // 2], data[1:]):
            fuzz.TARGETS[name](damaged, tmp_path)
