"""Verify every target, and gather one report."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from kernelsum.core.findings import Finding, fails, finding
from kernelsum.core.report import ManifestSummary, Report, TargetSummary
from kernelsum.hashing.engine import Engine
from kernelsum.hashing.progress import Meter
from kernelsum.settings.options import Options, check_options, strings
from kernelsum.targets import classify
from kernelsum.targets.source import Source
from kernelsum.trust.policy import Policy
from kernelsum.verification.check import Check
from kernelsum.verification.waivers import Waivers

_NOTHING_VERIFIED = finding("unverified", ".", "no file was verified, so there is nothing to pass")


def run(locations: Sequence[str], options: Options, meter: Meter | None = None) -> Report:
    check_options(options)
    waivers = Waivers(strings(options.get("allow")) + (["missing"] if options.get("ignore_missing") else []))
    policy = Policy(options)
    engine = Engine(options.get("jobs"), meter)
    targets: list[TargetSummary] = []
    manifests: list[ManifestSummary] = []
    findings: list[Finding] = []
    verified = checked = skipped = 0
    for target in classify.resolve(locations, options):
        with closing(target):
            outcome = Check(target, options, policy, waivers, engine).run()
        settled = waivers.settle(target.label, outcome.findings)
        if not outcome.files_verified and not any(item.severity == "error" for item in settled):
            settled.insert(0, replace(_NOTHING_VERIFIED, target=target.label))
        findings += settled
        targets.append(TargetSummary(target.label, target.tree.location, target.tree.is_archive))
        manifests += [_summarise(target.label, source) for source in outcome.sources]
        verified += outcome.files_verified
        checked += outcome.bytecode_checked
        skipped += outcome.bytecode_skipped
    # These belong to the run, not to any one target.
    findings += waivers.settle("", waivers.unused() + policy.unused())
    strict = bool(options.get("strict"))
    return Report(
        schema_version=1,
        ok=not any(fails(item, strict) for item in findings),
        strict=strict,
        files_verified=verified,
        bytes_hashed=engine.bytes_hashed,
        bytecode_checked=checked,
        bytecode_skipped=skipped,
        targets=tuple(targets),
        manifests=tuple(manifests),
        findings=tuple(findings),
    )


def _summarise(label: str, source: Source) -> ManifestSummary:
    listing = source.listing
    return ManifestSummary(
        target=label,
        path=source.path,
        format=listing.format,
        entries=len(listing.entries),
        authenticated=source.authenticated_by is not None,
        authenticated_by=source.authenticated_by,
        listed_by=source.listed_by.path if source.listed_by else None,
        name=listing.name,
        version=listing.version,
        backend=listing.backend,
        commit=listing.commit,
        dirty=listing.is_dirty,
    )
