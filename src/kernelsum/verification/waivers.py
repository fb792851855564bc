"""Waivers, and the rule that a path gets one error at most."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from kernelsum.core.findings import KINDS, Finding, finding
from kernelsum.errors import UsageError

_RANKS = {kind: rank for rank, kind in enumerate(KINDS)}


class Waivers:
    def __init__(self, rules: Iterable[str]) -> None:
        self._rules = {rule: _parse(rule) for rule in rules}
        self._used: set[str] = set()

    def matching(self, item: Finding) -> list[str]:
        return [
            rule
            for rule, (kind, glob) in self._rules.items()
            # Real names hold brackets, so a glob also matches the path that it spells.
            if kind == item.kind and (glob == item.path or fnmatchcase(item.path, glob))
        ]

    def settle(self, label: str, findings: Iterable[Finding]) -> list[Finding]:
        """A target's findings in a stable order. A waived error never hides the next one on its path."""
        settled = []
        failed: set[str] = set()
        for item in sorted(set(findings), key=lambda f: (f.path, _RANKS[f.kind], f.message, f.manifests)):
            if item.severity == "error" and item.path in failed:
                continue
            rules = self.matching(item)
            self._used.update(rules)
            if item.severity == "error" and not rules:
                failed.add(item.path)
            settled.append(replace(item, target=label, severity="waived" if rules else item.severity))
        return settled

    def unused(self) -> list[Finding]:
        return [
            finding("unused", ".", f"the waiver {rule} matched nothing; remove it")
            for rule, (kind, _) in self._rules.items()
            if rule not in self._used and kind != "unused"
        ]


def _parse(rule: str) -> tuple[str, str]:
    kind, colon, glob = rule.partition(":")
    kind = kind.strip().lower()
    if kind == "untrusted":
        raise UsageError("untrusted cannot be waived; leave out the pin, key or identity instead")
    if kind not in KINDS:
        kinds = ", ".join(name for name in KINDS if name != "untrusted")
        raise UsageError(
            f"--allow {rule!r} names no kind of finding; write KIND or KIND:GLOB, with one of {kinds}"
        )
    if colon and not glob.strip():
        raise UsageError(f"--allow {rule!r} has an empty glob; write {kind} alone to waive every path")
    return kind, glob.strip().removeprefix("./") or "*"
