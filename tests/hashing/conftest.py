"""Fixtures that turn on SIMD lanes on any machine."""

import hashlib
from types import SimpleNamespace

import pytest

from kernelsum.hashing import small


class StandIn:
    """A stand-in for the part of `Sha256s` that kernelsum uses, for machines without StringZilla."""

    def __init__(self, count):
        self._count = count

    def update(self, messages):
        assert len(messages) == self._count
        self._digests = [hashlib.sha256(message).digest() for message in messages]
        return self

    def digest(self):
        return self._digests


@pytest.fixture
def groups(monkeypatch):
    """Turn lanes on whatever the CPU, and collect the width of each group that goes through them."""
    try:
        from stringzilla import Sha256s
    except ImportError:
        Sha256s = StandIn
    widths = []

    def recording_hasher(count):
        widths.append(count)
        return Sha256s(count)

    library = SimpleNamespace(Sha256s=recording_hasher)
    monkeypatch.setattr(small, "lane_library", lambda: library)
    return widths
