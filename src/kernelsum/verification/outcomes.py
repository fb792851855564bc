"""What is kept of a target once it has been checked and closed."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.digests import STRONG
from kernelsum.core.findings import Finding
from kernelsum.core.report import ManifestSummary, Repair, TargetSummary
from kernelsum.hashing.results import Digests, Measurements
from kernelsum.settings.options import Settings
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.trust.policy import Trust
from kernelsum.verification import compare, remedies
from kernelsum.verification.bytecode import BytecodeResult
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.judge import Judgement
from kernelsum.verification.waivers import Settled


class Files(NamedTuple):
    """A target's listed files. `store` and `root` tell whether another target has the same ones."""

    store: str
    root: str
    listed: Set[str]
    unproven: Set[str]
    hashed: Digests

    def lists(self, real: str) -> bool:
        """Whether a file on this machine is among them."""
        return not self.store and paths.seen_from(self.root, real) in self.listed

    def real(self, path: str) -> str:
        return (
            posixpath.normpath(posixpath.join(self.root, path))
            if ".." in path
            else posixpath.join(self.root, path)
        )


class Outcome(NamedTuple):
    summary: TargetSummary
    manifests: Sequence[ManifestSummary]
    findings: Sequence[Finding]
    repairs: Sequence[Repair]
    files: Files
    # By the label of each outermost manifest.
    files_verified: Mapping[str, int]
    may_be_empty: bool
    bytecode: tuple[int, int]
    rules_used: frozenset[str]
    pins_used: frozenset[bytes]
    # For each listed wheel, the trust that it has from its list.
    wheel_trust: Mapping[str, Trust]

    def passed_on(self, wheel: Target) -> Target:
        trust = self.wheel_trust.get(wheel.found_at or "")
        return (
            wheel._replace(outermost=[p._replace(trust=trust) for p in wheel.outermost]) if trust else wheel
        )


def of_target(
    target: Target,
    claimed: Catalog,
    judged: Judgement,
    measured: Measurements,
    compiled: BytecodeResult,
    settled: Settled,
    settings: Settings,
) -> Outcome:
    tree = target.tree
    findings, repairs = remedies.prescribe(settled.findings, target, claimed, settings.strict)
    failed = (item.path for item in findings if item.severity != "warning" and item.path in claimed.listed)
    files = Files(
        tree.store, tree.real(""), claimed.listed.keys(), {*judged.unproven, *failed}, measured.hashed
    )
    wheels = set(target.wheels()) & files.listed
    digests = [measured.hashed[path].digests.get("sha256", b"") for path in wheels - files.unproven]
    in_image = settings.image if tree.store else None
    return Outcome(
        TargetSummary(target.label, in_image or tree.location, bool(tree.store)),
        [_summary(target.label, placed, claimed.signers.get(placed.label)) for placed in claimed.manifests],
        findings,
        repairs,
        files,
        _verified_by_package(claimed, files),
        target.may_be_empty,
        (compiled.checked, compiled.skipped),
        settled.rules_used,
        claimed.pins_used.union(digests),
        _wheel_trust(claimed, wheels, files.unproven),
    )


def _verified_by_package(claimed: Catalog, files: Files) -> dict[str, int]:
    packages = set(claimed.package_of.values())
    if len(packages) == 1:
        return {packages.pop(): len(files.listed) - len(files.unproven)}
    listed: dict[str, set[str]] = defaultdict(set)
    for placed in claimed.manifests:
        listed[claimed.package_of[placed.label]].update([entry[0] for entry in placed.files])
    return {label: len(own.difference(files.unproven)) for label, own in listed.items()}


def _wheel_trust(claimed: Catalog, wheels: Set[str], unproven: Set[str]) -> dict[str, Trust]:
    """A listed wheel needs no trust of its own: it has its list's, or the list's target already fails."""
    advisory = {placed.label for placed in claimed.manifests if placed.is_advisory}
    found = {}
    for path, claims in compare.claims_on(claimed.manifests if wheels else (), wheels).items():
        signers = [
            claimed.signers[c.manifest]
            for c in claims
            if c.manifest in claimed.signers and c.entry.algorithm in STRONG
        ]
        if signers:
            found[path] = Trust(None if path in unproven else signers[0])
        elif not any(c.manifest in advisory or c.manifest in claimed.signers for c in claims):
            found[path] = Trust()
    return found


def _summary(label: str, placed: PlacedManifest, signer: str | None) -> ManifestSummary:
    manifest = placed.manifest
    name, version, backend, commit, *_ = manifest.provenance
    return ManifestSummary(
        target=label,
        path=placed.label,
        format=manifest.format,
        entries=len(manifest.files),
        authenticated=signer is not None,
        authenticated_by=signer,
        listed_by=placed.listed_by,
        name=name,
        version=version,
        backend=backend,
        commit=commit,
        dirty=manifest.provenance.is_dirty,
    )
