"""`--commit`: what the manifest says of its own origin, which authenticates nothing."""

import re

from kernelsum.errors import UsageError
from kernelsum.formats.listing import Listing
from kernelsum.trust.subject import Refusal


class Commit:
    def __init__(self, commit: str) -> None:
        self._commit = commit.strip().lower()
        if not re.fullmatch(r"[0-9a-f]+", self._commit):
            raise UsageError(f"--commit takes a commit hash, not {commit!r}; try `git rev-parse`")

    def check(self, listing: Listing) -> None:
        if listing.commit is None:
            raise Refusal("names no commit in provenance.kernel, which --commit needs")
        if listing.commit.lower() != self._commit:
            hint = "; give the full hash" if listing.commit.lower().startswith(self._commit) else ""
            raise Refusal(f"was built from commit {listing.commit}, not {self._commit}{hint}")
        if listing.dirty:
            raise Refusal(f"was built from {listing.commit} with uncommitted changes")
