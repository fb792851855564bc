"""`--commit`: what the manifest says of its own origin, which authenticates nothing."""

import re

from kernelsum.core.manifest import Provenance
from kernelsum.errors import UsageError
from kernelsum.trust.subject import Refusal


class Commit:
    def __init__(self, commit: str) -> None:
        self._commit = commit.strip().lower()
        if not re.fullmatch(r"[0-9a-f]+", self._commit):
            raise UsageError(f"--commit takes a commit hash, not {commit!r}; try `git rev-parse`")

    def check(self, provenance: Provenance) -> None:
        if provenance.commit is None:
            raise Refusal("names no commit in provenance.kernel, which --commit needs")
        if provenance.commit.lower() != self._commit:
            hint = "; give the full hash" if provenance.commit.lower().startswith(self._commit) else ""
            raise Refusal(f"was built from commit {provenance.commit}, not {self._commit}{hint}")
        if provenance.dirty:
            raise Refusal(f"was built from {provenance.commit} with uncommitted changes")
