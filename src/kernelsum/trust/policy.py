"""Hold every outermost manifest to every kind of trust option that was given."""

import os
from collections.abc import Sequence

from kernelsum.core.findings import Finding, finding
from kernelsum.errors import UsageError
from kernelsum.settings.options import TrustOptions, one, strings
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Tree
from kernelsum.trees.folder import FolderTree
from kernelsum.trust.pins import Pins
from kernelsum.trust.provenance import Commit
from kernelsum.trust.subject import Refusal, Requirement, Signed, Subject, read_option_file


class Policy:
    def __init__(self, options: TrustOptions) -> None:
        pins, commit = strings(options.get("pin")), options.get("commit")
        self._pins = Pins(pins)
        self._commit = Commit(commit) if commit else None
        self._requirements: list[Requirement] = [
            *([self._pins] if pins else []),
            *_signature_requirements(options),
        ]

    def apply(
        self, target: Target, sources: Sequence[Source], listed_equals: Sequence[tuple[Source, Source]]
    ) -> list[Finding]:
        """Set each `authenticated_by`. `listed_equals` pairs a manifest with an equal that it lists."""
        if not (self._requirements or self._commit):
            return []
        archives: dict[Tree, Subject] = {}
        refusals = {
            source: self._authenticate(source, archives) for source in target.sources if not source.failure
        }
        for outer, inner in [*listed_equals, *((s.listed_by, s) for s in sources if s.listed_by)]:
            if outer.authenticated_by and not inner.authenticated_by:
                inner.authenticated_by = outer.authenticated_by
                refusals.pop(inner, None)
        # A pin for a nested manifest, or for an archive whose manifest is pinned too, did match something.
        for subject in [*map(_manifest_subject, sources), *archives.values()]:
            if self._pins.unused():
                self._pins.match(subject)
        found = [
            finding(
                "untrusted", "." if target.tree in archives else source.path, "; ".join(why), (source.path,)
            )
            for source, why in refusals.items()
            if why
        ]
        # Its own finding could be waived, and this one cannot.
        unread = (source.path for source in target.sources if source.failure)
        return found + [
            finding("untrusted", path, "cannot be read to be authenticated", (path,)) for path in unread
        ]

    def _authenticate(self, source: Source, archives: dict[Tree, Subject]) -> list[str]:
        """The reasons to refuse an outermost manifest."""
        subjects = [_manifest_subject(source)]
        if source.home.is_archive:
            subjects.append(archives.setdefault(source.home, _archive_subject(source.home)))
        vouchers, refusals = [], []
        for requirement in self._requirements:
            try:
                vouchers.append(_check_any(requirement, subjects))
            except Refusal as refusal:
                refusals.append(str(refusal))
        try:
            if self._commit:
                self._commit.check(source.listing)
        except Refusal as refusal:
            refusals.append(str(refusal))
        if not refusals:
            source.authenticated_by = " and ".join(vouchers) or None
        return refusals

    def unused(self) -> list[Finding]:
        return [finding("unused", ".", f"the pin {pin} matched nothing") for pin in self._pins.unused()]


def _check_any(requirement: Requirement, subjects: list[Subject]) -> str:
    """An archive's manifest covers every member, so either may carry the pin or signature."""
    for subject in subjects[:-1]:
        try:
            return requirement.check(subject)
        except Refusal:
            continue
    return requirement.check(subjects[-1])


def _manifest_subject(source: Source) -> Subject:
    return Subject(source.home, source.name, lambda: (source.data,), source.home.resolve(source.name) is None)


def _archive_subject(archive: Tree) -> Subject:
    folder, name = os.path.split(archive.location)
    return Subject(FolderTree(folder or "."), name, archive.own_chunks)


def _signature_requirements(options: TrustOptions) -> list[Requirement]:
    keys = strings(options.get("key"))
    identity, issuer, repository = options.get("identity"), options.get("issuer"), options.get("repository")
    signature, root = one(options.get("signature")), one(options.get("trusted_root"))
    if bool(identity) != bool(issuer):
        raise UsageError("--identity and --issuer go together: any issuer could assert an identity")
    if root and not (identity or repository):
        raise UsageError("--trusted-root needs --repository, or --identity and --issuer")
    if signature and not (keys or identity or repository):
        raise UsageError("--signature needs --key, --repository, or --identity and --issuer")
    given = (signature, read_option_file("--signature", signature)) if signature else None
    requirements: list[Requirement] = []
    # cryptography and sigstore are slow to import, so only a run that needs them does.
    if keys:
        from kernelsum.trust.keys import Keys

        requirements.append(Signed(Keys(keys), given))
    if identity or repository:
        from kernelsum.trust.keyless import Keyless

        requirements.append(Signed(Keyless(identity, issuer, repository, root), given))
    return requirements
