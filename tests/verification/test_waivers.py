from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelsum.core.findings import Finding
from kernelsum.verification.waivers import Waivers

PATHS = st.text("ab/[]!", min_size=1, max_size=6)
GLOBS = st.text("ab/*?[]!", min_size=1, max_size=6)


@settings(max_examples=400)
@given(st.lists(GLOBS, max_size=12, unique=True), PATHS, st.integers(0, 5))
def test_the_index_finds_just_the_rules_that_a_scan_would(globs, path, cut):
    globs = list({*globs, path, f"*{path[cut:]}", f"*{path[cut : cut + 2]}*"})
    expected = [f"missing:{glob}" for glob in globs if glob == path or fnmatchcase(path, glob)]
    waivers = Waivers(f"{kind}:{glob}" for glob in globs for kind in ("missing", "modified"))
    assert sorted(waivers.matching(Finding("missing", path, "is absent"))) == sorted(expected)
