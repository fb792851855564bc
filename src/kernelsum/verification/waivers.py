"""Waivers, and the rule that one fault is one error."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import CAUSES, KINDS, Finding
from kernelsum.core.shell import Remedy
from kernelsum.errors import UsageError

_RANKS = {name: rank for rank, name in enumerate((*KINDS, *CAUSES))}
_LITERAL_START, _LITERAL_END = re.compile(r"[^*?[]*"), re.compile(r"[^*?\]]*\Z")
_TELLING_CHARACTERS = 8


class WaiverResult(NamedTuple):
    findings: Sequence[Finding]
    rules_used: frozenset[str]


class Waivers:
    def __init__(self, rules: Iterable[str]) -> None:
        self.rules = {rule: _parse(rule) for rule in rules}
        # Each glob is filed under the longer of its literal ends, so a path meets few of them.
        self._index: dict[tuple[str, int], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        # One whose ends say little is filed under its longest literal.
        self._inner: dict[tuple[str, int], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for rule, (name, glob) in self.rules.items():
            start, end = (str(re.findall(pattern, glob)[0]) for pattern in (_LITERAL_START, _LITERAL_END))
            length = len(start) if len(start) >= len(end) else -len(end)
            inner = max(re.split(r"[*?]", glob.partition("[")[0]), key=len)
            if abs(length) < min(len(inner), _TELLING_CHARACTERS):
                self._inner[name, len(inner)][inner].append(rule)
            else:
                self._index[name, length][start if length >= 0 else end].append(rule)

    def matching(self, item: Finding) -> list[str]:
        return [
            rule
            for rule in self._candidates(item.path, (item.kind, item.cause))
            # Real names hold brackets, so a glob also matches the path that it spells.
            if (glob := self.rules[rule][1]) == item.path or fnmatchcase(item.path, glob)
        ]

    def _candidates(self, path: str, names: Container[str | None]) -> Iterator[str]:
        for (name, length), rules in self._index.items():
            if name in names:
                yield from rules.get(path[:length] if length >= 0 else path[length:], ())
        for (name, length), rules in self._inner.items():
            if name in names:
                is_few = len(rules) < len(path)
                pieces = rules if is_few else {path[at : at + length] for at in range(len(path))}
                yield from (rule for piece in pieces if piece in path for rule in rules.get(piece, ()))

    def unwaived_errors(self, findings: Iterable[Finding]) -> list[Finding]:
        """The errors that are not waived."""
        return [item for item in findings if item.severity == "error" and not self.matching(item)]

    def apply(self, findings: Sequence[Finding]) -> WaiverResult:
        """A target's findings in a stable order. A waived error never hides the next one on its path."""
        settled, used = [], set()
        failed: set[str] = set()
        twins = _twins(self.unwaived_errors(item for item in findings if item.kind == "unsafe-path"))
        for item in sorted(set(findings), key=_precedence):
            if item.severity == "error" and item.path in failed:
                continue
            if item.kind == "unlisted" and twins and not twins.isdisjoint(_tails(item)):
                continue
            used.update(rules := self.matching(item))
            if item.severity == "error" and not rules:
                failed.add(item.path)
            settled.append(item._replace(is_waived=True) if rules else item)
        return WaiverResult(settled, frozenset(used))

    def unused(self, used: Iterable[str]) -> list[Finding]:
        left = self.rules.keys() - used
        return [
            Finding("unused", ".", f"the waiver {rule} matched nothing", remedy=Remedy("Remove the waiver."))
            for rule, (name, _) in self.rules.items()
            if rule in left and name != "unused"
        ]


def _precedence(item: Finding) -> tuple[object, ...]:
    # Of two findings of one kind, the one that compared digests says more.
    return item.path, _RANKS[item.kind], item.expected is None, item.message, item.manifests


def _twins(unsafe: Iterable[Finding]) -> set[tuple[str, str]]:
    """A list that was made with absolute names leaves each of its files unlisted too, for the same fault."""
    return {
        (label, paths.base_name(item.path))
        for item in unsafe
        if paths.is_absolute(item.path)
        for label in item.manifests
    }


def _tails(item: Finding) -> list[tuple[str, str]]:
    return [(label, paths.base_name(item.path)) for label in item.manifests]


def _parse(rule: str) -> tuple[str, str]:
    name, colon, glob = rule.partition(":")
    name = name.strip().lower()
    if name == "untrusted":
        raise UsageError("untrusted cannot be waived; leave out the pin, key, identity or lock instead")
    if name not in _RANKS:
        names = ", ".join(known for known in _RANKS if known != "untrusted")
        raise UsageError(
            f"--allow {rule!r} names no kind or cause; write NAME or NAME:GLOB, with one of {names}"
        )
    if colon and not glob.strip():
        raise UsageError(f"--allow {rule!r} has an empty glob; write {name} alone to waive every path")
    return name, paths.from_native(glob.strip().removeprefix("./")) or "*"
