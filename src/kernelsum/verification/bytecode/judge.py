"""Choose the interpreters for each cache, and weigh what they say."""

import sys
from collections.abc import Iterator, Sequence

from kernelsum.errors import UsageError, reason
from kernelsum.verification.bytecode import interpreters
from kernelsum.verification.bytecode.processes import Children, NotPython
from kernelsum.verification.bytecode.request import Request
from kernelsum.verification.bytecode.verdicts import Outcome, Pair, Verdict

# After one of these, another interpreter may know better. The later one says more.
_UNSETTLED = (Outcome.NO_PYTHON, Outcome.NO_PYTEST, Outcome.DOUBTFUL, Outcome.DIFFERS)
_STOPPED = "ran out of memory or time, or died, while comparing it with its source"


class Judge:
    """Several threads may use it at once."""

    def __init__(self, request: Request, children: Children, pytest: str) -> None:
        self._request, self._children, self._pytest = request, children, pytest
        self._recorded = interpreters.release(request.recorded_version)
        self._given_tag = None if request.python is None else self._tag_of_given(request.python)
        self._offered: dict[str, list[str]] = {}
        self._broken: set[str] = set()

    def _tag_of_given(self, python: str) -> str:
        try:
            return self._children.identify(python).tag
        except NotPython:
            message = f"{python} did not start as Python 3.9 or later; give another with --python"
        except OSError as error:
            message = f"cannot run {python} to check bytecode: {reason(error)}; give another with --python"
        raise UsageError(message)

    def decide(self, pairs: Sequence[Pair]) -> list[Verdict]:
        verdicts = []
        by_tag: dict[str, list[Pair]] = {}
        for pair in pairs:
            if pair.cache.pytest in ("", self._pytest):
                by_tag.setdefault(pair.cache.tag, []).append(pair)
            else:
                verdicts.append(Verdict(pair.cache, Outcome.NO_PYTEST))
        for tag, alike in by_tag.items():
            verdicts += self._decide_tag(tag, alike)
        return verdicts

    def _decide_tag(self, tag: str, pairs: Sequence[Pair]) -> list[Verdict]:
        """Patch releases share a tag and compile differently, so any one of them can clear a cache.

        Even the recorded release has not the last word: a venv outlives upgrades of its base.
        """
        verdicts = {pair.cache: Verdict(pair.cache, Outcome.NO_PYTHON) for pair in pairs}
        for python, version in self._releases(tag):
            is_right = (
                tag == self._given_tag
                or self._recorded is None
                or interpreters.is_release(version, self._recorded)
            )
            for pair, answer in zip(pairs, self._children.ask(python, pairs), strict=True):
                outcome = Outcome.DOUBTFUL if answer is Outcome.DIFFERS and not is_right else answer
                if _weight(outcome) > _weight(verdicts[pair.cache].outcome):
                    detail = f"Python {version} {_STOPPED}" if outcome is Outcome.UNFINISHED else version
                    verdicts[pair.cache] = Verdict(pair.cache, outcome, detail)
            if not (pairs := [pair for pair in pairs if verdicts[pair.cache].outcome in _UNSETTLED]):
                break
        return list(verdicts.values())

    def _releases(self, tag: str) -> Iterator[tuple[str, str]]:
        """One interpreter for each release with the tag, and its version. None starts until it is needed."""
        seen = set()
        for python in self._candidates(tag):
            if python in self._broken:
                continue
            try:
                identity = self._children.identify(python)
            except OSError:
                self._broken.add(python)
                continue
            if identity.tag == tag and identity.version not in seen:
                seen.add(identity.version)
                yield python, identity.version

    def _candidates(self, tag: str) -> Iterator[str]:
        if self._request.python and tag == self._given_tag:
            yield self._request.python
            return
        if sys.executable and tag == sys.implementation.cache_tag:
            yield sys.executable
        if tag not in self._offered:
            self._offered[tag] = interpreters.offered(tag, self._recorded, self._request.off_limits)
        yield from self._offered[tag]


def _weight(outcome: Outcome) -> int:
    return _UNSETTLED.index(outcome) if outcome in _UNSETTLED else len(_UNSETTLED)
