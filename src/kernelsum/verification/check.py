"""Verify one target."""

import os
from collections.abc import Iterable, Set
from dataclasses import dataclass, replace

from kernelsum.core import pycache
from kernelsum.core.findings import Finding, finding, unreadable
from kernelsum.formats import record
from kernelsum.hashing.engine import Engine, Hashes
from kernelsum.settings.options import Options, one, strings
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node
from kernelsum.trust.policy import Policy
from kernelsum.verification import compare, coverage, plan
from kernelsum.verification.compare import Claim
from kernelsum.verification.load import load
from kernelsum.verification.waivers import Waivers


@dataclass
class Outcome:
    sources: list[Source]
    findings: list[Finding]
    files_verified: int
    bytecode_checked: int
    bytecode_skipped: int


class Check:
    """The stages in order, with what they share."""

    def __init__(
        self, target: Target, options: Options, policy: Policy, waivers: Waivers, engine: Engine
    ) -> None:
        self._target, self._tree = target, target.tree
        self._options, self._waivers, self._engine = options, waivers, engine
        self._loaded = load(target, policy)
        self._sources = self._loaded.sources
        self._findings = list(self._loaded.findings)

    def run(self) -> Outcome:
        wanted = self._survey()
        listed = wanted.keys()
        exempt = self._exempt()
        hashes = self._hash(wanted)
        suspects = compare.suspects(self._sources, hashes)
        unproven = {
            path for path, claims in suspects.items() if not self._judge(path, claims, hashes, exempt)
        }
        unlisted = [path for path in self._tree.nodes if path not in wanted]
        self._findings += coverage.strays(self._target, self._sources, unlisted, listed, exempt)
        self._findings += self._tree.faults + self._target.findings
        checked, skipped = self._check_bytecode([*unlisted, *unproven], listed)
        if self._findings:
            self._explain(suspects, hashes, listed - unproven, listed)
            unproven.update(
                item.path for item in self._findings if item.severity == "error" and item.path in wanted
            )
        return Outcome(self._sources, self._findings, len(wanted) - len(unproven), checked, skipped)

    def _survey(self) -> plan.Plan:
        nodes = self._tree.nodes
        wanted = plan.plan(self._sources)
        self._target.survey(wanted.keys())
        if absent := {path for path in wanted if path not in nodes}:
            self._tree.reach(absent)
            if trimmed := plan.trim_stray_spaces(
                self._sources, absent - nodes.keys(), nodes.keys() - wanted.keys()
            ):
                self._findings += trimmed
                return plan.plan(self._sources)
        return wanted

    def _exempt(self) -> set[str]:
        root = os.path.join(os.path.abspath(self._tree.location), "")
        given = map(os.path.abspath, strings(self._options.get("signature")))
        return self._target.exempt() | {path.removeprefix(root).replace(os.sep, "/") for path in given}

    def _hash(self, wanted: plan.Plan) -> Hashes:
        nodes, contents, regular = self._tree.nodes, self._loaded.contents, Node.FILE
        # Every member is read, listed or not: only then is its local header held to the directory.
        paths = nodes if self._tree.is_archive else wanted
        files = {path: wanted.get(path, ()) for path in paths if nodes.get(path) is regular}
        in_memory = {path: files.pop(path) for path in contents if path in files}
        hashes = self._engine.hash_files(self._tree, files)
        for path, algorithms in in_memory.items():
            hashes.files[path] = self._engine.hash_bytes(contents[path], algorithms)
        self._findings += [unreadable(p, e) for p, e in hashes.errors.items() if p not in wanted]
        return hashes

    def _judge(self, path: str, claims: list[Claim], hashes: Hashes, exempt: Set[str]) -> bool:
        """Record what is wrong with a listed path, and say whether it is verified after all."""
        node, found = self._tree.nodes.get(path), hashes.files.get(path)
        if coverage.is_cache(self._tree, path):
            # Python rewrites and drops caches, so one that differs is left to the bytecode check.
            return found is not None and any(compare.proves(claim.entry, found) for claim in claims)
        has_digest = any(claim.entry.algorithm for claim in claims)
        if not has_digest and path not in hashes.errors and self._needs_no_digest(path, node, exempt):
            return False
        problems = compare.judge(path, claims, node, hashes.errors.get(path) or found)
        for item in problems:
            excuse = item.kind == "unverified" and not has_digest and self._target.excuse(path)
            self._findings.append(finding("uncovered", path, excuse, item.manifests) if excuse else item)
        return not problems and found is not None

    def _needs_no_digest(self, path: str, node: Node | None, exempt: Set[str]) -> bool:
        if node is None:
            is_own_row = record.root_of(path) is not None or path in exempt
            # virtualenv lists bytecode that it never writes, some of it outside __pycache__.
            return is_own_row or pycache.is_folder(path) or path.endswith(".pyc")
        return node is Node.FOLDER or (node is Node.FILE and path in exempt)

    def _check_bytecode(self, unproven: Iterable[str], listed: Set[str]) -> tuple[int, int]:
        failed = {f.path for f in self._findings if f.severity == "error" and not self._waivers.matching(f)}
        caches = []
        for path in unproven:
            source = pycache.source_of(path)
            # A source that already fails makes its cache beside the point.
            if source in failed or path not in self._tree.nodes or not coverage.is_cache(self._tree, path):
                continue
            if source in listed or path in listed or self._target.answers_for(path):
                caches.append(path)
        if not caches or self._options.get("bytecode") == "skip":
            return 0, len(caches)
        from kernelsum.verification import bytecode

        python = one(self._options.get("python"))
        found, checked = bytecode.check(self._tree.location, caches, python, self._engine)
        owners = compare.claims_on(self._sources, {pycache.source_of(item.path) or "" for item in found})
        for item in found:
            claims = owners.get(pycache.source_of(item.path) or "", ())
            self._findings.append(replace(item, manifests=tuple(claim.manifest for claim in claims)))
        return checked, len(caches) - checked

    def _explain(
        self, suspects: dict[str, list[Claim]], hashes: Hashes, verified: Set[str], listed: Set[str]
    ) -> None:
        from kernelsum.verification.causes import Explainer

        found = coverage.excuse_folder_links(self._tree, self._findings, verified, listed)
        explainer = Explainer(self._target, self._sources, suspects, hashes.files, found, self._engine)
        self._findings = [conceal(self._target, item) for item in explainer.explained()]


def conceal(target: Target, item: Finding) -> Finding:
    """A planted link must not get the digest of a private file into a CI log."""
    if item.actual is not None and target.tree.resolve(item.path) is None:
        return replace(item, actual=None)
    return item
