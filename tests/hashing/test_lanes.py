"""SIMD lanes give hashlib's digests, are used only where they pay, and never cause a false alarm."""

import hashlib
import random
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelsum
from kernelsum.hashing import small
from kernelsum.hashing.engine import Engine
from kernelsum.hashing.small import SMALL_BYTES
from kernelsum.system.threads import ProgressMeter
from kernelsum.trees.folder import FolderTree
from tests.archives import opened, zipped
from tests.builders import archive, checksums_text, distribution, errors, in_hex, listed_folder, only, put
from tests.hashing.conftest import StandIn

FILES = {f"k/{number}.cubin": b"%04d" % number * 300 for number in range(64)}
# SHA-256 pads differently on each side of these lengths.
EDGES = st.builds(
    lambda blocks, over: blocks * 64 + over, st.integers(0, 80), st.sampled_from([0, 55, 56, 63])
)


@given(st.lists(EDGES | st.integers(0, 70_000), min_size=8, max_size=70), st.booleans(), st.integers())
def test_lanes_agree_with_hashlib(groups, lengths, is_sorted, seed):
    if is_sorted:
        lengths = sorted(lengths, reverse=True)
    seeded = random.Random(seed)
    messages = [seeded.randbytes(length) for length in lengths]
    expected = [hashlib.sha256(message).digest() for message in messages]
    assert small.digest_all(messages, "sha256", use_lanes=True) == expected
    assert small.digest_all(messages, "sha256", use_lanes=False) == expected


@pytest.mark.parametrize(
    ("lengths", "algorithm", "widths"),
    [
        ([9000] * 40, "sha256", [16, 16, 8]),
        ([9000] * 23, "sha256", [16]),
        ([400_000] + [9000] * 16, "sha256", [16]),
        ([9000] * 16, "sha512", []),
    ],
)
def test_only_well_filled_groups_get_lanes(groups, lengths, algorithm, widths):
    small.digest_all(list(map(bytes, lengths)), algorithm, True)
    assert groups == widths


@pytest.mark.parametrize(
    ("module", "is_used"),
    [
        (None, False),
        (SimpleNamespace(__capabilities__=("skylake",)), False),
        (SimpleNamespace(Sha256s=StandIn, __capabilities__=("serial", "haswell")), False),
        (SimpleNamespace(Sha256s=StandIn, __capabilities__=("serial", "skylake")), True),
    ],
)
def test_lanes_need_a_recent_stringzilla_and_avx512(monkeypatch, module, is_used):
    monkeypatch.setitem(sys.modules, "stringzilla", module)
    assert (small.lane_library.__wrapped__() is not None) == is_used


@pytest.mark.parametrize("use_lanes", [True, False])
@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize("kind", ["folder", "zip"])
def test_every_file_gets_its_own_digests(tmp_path, groups, kind, jobs, use_lanes):
    seeded = random.Random(0)
    sizes = [seeded.randrange(seeded.choice([2, 3000, 150_000])) for _ in range(400)]
    sizes += [SMALL_BYTES - 1, SMALL_BYTES, 3 * SMALL_BYTES]
    files = {f"{number}.bin": seeded.randbytes(size) for number, size in enumerate(sizes)}
    plan = {name: seeded.choice([("sha256",), ("sha256",), ("md5", "sha256"), ()]) for name in files}
    plan["absent"] = ("sha256",)
    plan["nul\0"] = ("sha256",)
    if kind == "folder":
        tree = FolderTree(str(put(tmp_path, files)))
    else:
        tree = opened(tmp_path, zipped(files), "a.zip")
    hashed, failures = tree.measure(plan, Engine(jobs, ProgressMeter(), use_lanes))
    tree.close()
    assert hashed == {
        name: (len(data), {algorithm: hashlib.new(algorithm, data).digest() for algorithm in plan[name]})
        for name, data in files.items()
    }
    assert sorted(failures) == ["absent", "nul\0"]
    assert bool(groups) == use_lanes
    assert hashed.digested_sizes() == {name: len(data) for name, data in files.items() if plan[name]}


def test_create_uses_lanes(tmp_path, groups):
    kernelsum.create_manifest(put(tmp_path, FILES))
    assert groups
    assert (tmp_path / "checksums.txt").read_text() == checksums_text(dict(sorted(FILES.items())))


@pytest.fixture
def faulty_lanes(monkeypatch):
    """Make the lanes return a wrong digest for every message."""

    class Faulty(StandIn):
        def digest(self):
            return [bytes(32)] * self._count

    monkeypatch.setattr(small, "lane_library", lambda: SimpleNamespace(Sha256s=Faulty))


def test_a_faulty_lane_raises_no_alarm(tmp_path, faulty_lanes):
    assert errors(listed_folder(tmp_path / "t", FILES), archive(tmp_path, distribution(FILES))) == []


def test_a_real_difference_is_reported_with_hashlibs_digest(tmp_path, faulty_lanes):
    report = kernelsum.verify(put(listed_folder(tmp_path, FILES), {"k/7.cubin": bytes(1200)}))
    assert only(report, "modified").actual == in_hex(bytes(1200))
    assert report.files_verified == 63


def test_a_file_that_is_deleted_before_hashlib_checks_it_is_missing(tmp_path, monkeypatch, faulty_lanes):
    real_measure = FolderTree.measure

    def measure(tree, plan, engine):
        if not engine.lanes:
            (tmp_path / "k/7.cubin").unlink()
        return real_measure(tree, plan, engine)

    monkeypatch.setattr(FolderTree, "measure", measure)
    assert errors(listed_folder(tmp_path, FILES)) == ["missing k/7.cubin"]
