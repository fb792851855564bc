"""Apply the waivers of `--allow` to findings, and keep one error for each fault."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import NamedTuple

from kernelsum.core import digests, paths
from kernelsum.core.findings import CAUSES, KINDS, Cause, Finding
from kernelsum.core.shell import Remedy
from kernelsum.errors import UsageError
from kernelsum.hashing.schedule import Plan

# Every name that a waiver may give. The kinds are in order of precedence.
_RANKS = {name: rank for rank, name in enumerate((*KINDS, *CAUSES))}
_LITERAL_START = r"[^*?[]*"
_LITERAL_END = r"[^*?\]]*\Z"
# A literal of this length rules out nearly every path.
_SELECTIVE_LENGTH = 8
# A digest in hex or base64. If hex is followed by more of a path, as in app@sha256:HEX/a.so, it is in a name.
_DIGEST_SUFFIX = r"@(?P<algorithm>[\w-]+):(?![0-9a-f]{12,}/)(?P<digest>[\w\s+/=-]*)\Z"
# These causes are told from a file's own content or size, so whoever changes the file can choose them.
_CAUSES_THAT_A_FILE_CHOOSES: tuple[Cause, ...] = ("truncated", "html-page", "lfs-pointer", "search-path")

# The sha256 of each file that a run hashed, by path.
Sha256s = Mapping[str, bytes]
_NO_FILES: Sha256s = MappingProxyType({})


class _Waiver(NamedTuple):
    """One parsed rule of `--allow`."""

    # The rule as the user wrote it.
    rule: str
    # A kind or a cause.
    name: str
    glob: str
    # If this is set, the waiver is only for a file with these bytes.
    sha256: bytes | None

    def covers(self, path: str) -> bool:
        # Real names hold brackets, so a glob also matches the path that it spells.
        return self.glob == path or fnmatchcase(path, self.glob)


class WaiverResult(NamedTuple):
    """Findings after the waivers were applied, and the rules that matched any of them."""

    findings: Sequence[Finding]
    rules_used: frozenset[str]


# Waivers by their name and the length of a literal part of their glob, and then by that literal.
_WaiversByLiteral = dict[tuple[str, int], dict[str, list[_Waiver]]]


class Waivers:
    """The waivers of a run. Making them raises UsageError for a rule that is not valid."""

    def __init__(self, rules: Iterable[str], *, is_anchored: bool = False) -> None:
        self._waivers = [_parse(rule) for rule in dict.fromkeys(rules)]
        if is_anchored:
            _refuse_causes_that_a_file_chooses(self._waivers)
        self._index = _GlobIndex(self._waivers)

    def extend_plan(self, plan: Plan, present: Iterable[str]) -> Plan:
        """Return a plan that also asks for the sha256 of each present path that has a waiver by digest.

        One read of a file then gives both the finding and the digest that decides on its waiver.
        """
        by_digest = [waiver for waiver in self._waivers if waiver.sha256]
        if not by_digest:
            return plan
        index = _GlobIndex(by_digest)
        extended = dict(plan)
        for path in present:
            algorithms = plan.get(path, ())
            if "sha256" in algorithms:
                continue
            if any(waiver.covers(path) for waiver in index.candidates(path, _RANKS)):
                extended[path] = (*algorithms, "sha256")
        return extended

    def apply(self, findings: Sequence[Finding], sha256s: Sha256s = _NO_FILES) -> WaiverResult:
        """Sort a target's findings, mark the waived ones, and drop each error after a path's first.

        A waived error never hides the next error on its path.
        """
        kept = []
        rules_used: set[str] = set()
        failed_paths: set[str] = set()
        listed_absolutely = self._listed_absolutely(findings)
        for finding in sorted(set(findings), key=_sort_key):
            if finding.severity == "error" and finding.path in failed_paths:
                continue
            is_unlisted = finding.kind == "unlisted"
            if is_unlisted and listed_absolutely and not listed_absolutely.isdisjoint(_base_names(finding)):
                continue
            rules = self.matching(finding, sha256s)
            if rules:
                rules_used.update(rules)
                finding = finding._replace(is_waived=True)
            elif finding.severity == "error":
                failed_paths.add(finding.path)
                if finding.path in sha256s and self._naming(finding):
                    finding = finding._replace(message=f"{finding.message}; its waiver is for other bytes")
            kept.append(finding)
        return WaiverResult(kept, frozenset(rules_used))

    def matching(self, finding: Finding, sha256s: Sha256s = _NO_FILES) -> list[str]:
        """Return the rules that waive a finding. A waiver by digest needs the file to be in `sha256s`."""
        actual = sha256s.get(finding.path)
        return [waiver.rule for waiver in self._naming(finding) if waiver.sha256 in (None, actual)]

    def unwaived_errors(self, findings: Iterable[Finding], sha256s: Sha256s = _NO_FILES) -> list[Finding]:
        errors = [finding for finding in findings if finding.severity == "error"]
        return [finding for finding in errors if not self.matching(finding, sha256s)]

    def _naming(self, finding: Finding) -> list[_Waiver]:
        """Return the waivers that name a finding's path and its kind or cause, whatever their digests."""
        names = [finding.kind, finding.cause]
        if finding.kind == "unlocked" and finding.cause == "editable":
            # The lock has this distribution as a folder, which is one way of being built from source.
            names.append("built-from-source")
        candidates = self._index.candidates(finding.path, names)
        return [waiver for waiver in candidates if waiver.covers(finding.path)]

    def unused(self, rules_used: Container[str]) -> list[Finding]:
        """Report each waiver that matched nothing, except the waivers of `unused` itself."""
        findings = []
        for waiver in self._waivers:
            if waiver.rule not in rules_used and waiver.name != "unused":
                message = f"the waiver {waiver.rule} matched nothing"
                findings.append(Finding("unused", ".", message, remedy=Remedy("Remove the waiver.")))
        return findings

    def _listed_absolutely(self, findings: Sequence[Finding]) -> set[tuple[str, str]]:
        """Return the manifest and the base name of each entry that fails for having an absolute path.

        Such an entry also leaves its file unlisted, which is the same fault and is not reported again.
        """
        unsafe = [finding for finding in findings if finding.kind == "unsafe-path"]
        names: set[tuple[str, str]] = set()
        for finding in self.unwaived_errors(unsafe):
            if paths.is_absolute(finding.path):
                names.update(_base_names(finding))
        return names


class _GlobIndex:
    """Waivers filed under a literal part of their globs, so that a path is matched against few of them."""

    def __init__(self, waivers: Iterable[_Waiver]) -> None:
        self._by_start: _WaiversByLiteral = defaultdict(dict)
        self._by_end: _WaiversByLiteral = defaultdict(dict)
        self._by_inner: _WaiversByLiteral = defaultdict(dict)
        for waiver in waivers:
            table, literal = self._choose_literal(waiver.glob)
            table[waiver.name, len(literal)].setdefault(literal, []).append(waiver)

    def _choose_literal(self, glob: str) -> tuple[_WaiversByLiteral, str]:
        """Choose the longer literal end of a glob, or its longest literal if both ends say little."""
        start = re.findall(_LITERAL_START, glob)[0]
        end = re.findall(_LITERAL_END, glob)[0]
        before_brackets = glob.partition("[")[0]
        inner = max(re.split(r"[*?]", before_brackets), key=len)
        if max(len(start), len(end)) < min(len(inner), _SELECTIVE_LENGTH):
            return self._by_inner, inner
        if len(start) >= len(end):
            return self._by_start, start
        return self._by_end, end

    def candidates(self, path: str, names: Container[str | None]) -> Iterator[_Waiver]:
        """Yield the waivers that have one of the names, and whose literal occurs in the path."""
        for (name, length), by_literal in self._by_start.items():
            if name in names:
                yield from by_literal.get(path[:length], ())
        for (name, length), by_literal in self._by_end.items():
            if name in names:
                yield from by_literal.get(path[-length:], ())
        for (name, length), by_literal in self._by_inner.items():
            if name not in names:
                continue
            # Try each literal or each substring of the path, whichever are fewer.
            if len(by_literal) < len(path):
                literals = {literal for literal in by_literal if literal in path}
            else:
                literals = {path[start : start + length] for start in range(len(path))}
            for literal in literals:
                yield from by_literal.get(literal, ())


def _parse(rule: str) -> _Waiver:
    """Parse NAME or NAME:GLOB, either of which may end in @sha256:DIGEST."""
    name_and_glob, sha256 = _split_digest(rule)
    name, colon, glob = name_and_glob.partition(":")
    name = name.strip().lower()
    glob = glob.strip()
    if name == "untrusted":
        raise UsageError("untrusted cannot be waived; leave out the pin, key, identity or lock instead")
    if name not in _RANKS:
        names = ", ".join(known for known in _RANKS if known != "untrusted")
        raise UsageError(
            f"--allow {rule!r} names no kind or cause; write NAME or NAME:GLOB, with one of {names}"
        )
    if colon and not glob:
        raise UsageError(f"--allow {rule!r} has an empty glob; write {name} alone to waive every path")
    return _Waiver(rule, name, paths.from_native(glob.removeprefix("./")) or "*", sha256)


def _split_digest(rule: str) -> tuple[str, bytes | None]:
    """Split a rule into what comes before `@sha256:`, and the digest if there is one."""
    suffix = re.search(_DIGEST_SUFFIX, rule)
    if suffix is None:
        return rule, None
    algorithm = digests.normalise_algorithm(suffix["algorithm"])
    if algorithm not in digests.HASHERS:
        # The text is part of a file's name.
        return rule, None
    if algorithm != "sha256":
        raise UsageError(f"--allow {rule!r} has a {algorithm} digest; a waiver takes only @sha256:HEX")
    try:
        sha256, _ = digests.decode(suffix["digest"].strip(), digests.SIZES["sha256"], "hex")
    except ValueError:
        raise UsageError(
            f"--allow {rule!r} has no sha256 digest at its end; give all 64 hex digits"
        ) from None
    return rule[: suffix.start()], sha256


def _refuse_causes_that_a_file_chooses(waivers: Iterable[_Waiver]) -> None:
    """Raise UsageError for a waiver that would let any code through an anchored run."""
    for waiver in waivers:
        if waiver.name in _CAUSES_THAT_A_FILE_CHOOSES and waiver.sha256 is None:
            raise UsageError(
                f"--allow {waiver.rule!r} would undo the pin, signature or lock, since a changed file can "
                f"give itself that cause; waive just the bytes that you trust, "
                f"with --allow {waiver.name}:PATH@sha256:HEX"
            )


def _sort_key(finding: Finding) -> tuple[object, ...]:
    # Of two findings of one kind, the one that compared digests says more, so it comes first.
    return finding.path, _RANKS[finding.kind], finding.expected is None, finding.message, finding.manifests


def _base_names(finding: Finding) -> list[tuple[str, str]]:
    """Pair each manifest of a finding with the base name of the finding's path."""
    return [(label, paths.base_name(finding.path)) for label in finding.manifests]
