"""Explain the findings that are the fault of a nested manifest, and not of the files."""

from collections.abc import Iterable, Mapping, Sequence

from kernelsum.core.digests import Hashed
from kernelsum.core.manifest import Claim
from kernelsum.core.shell import Remedy
from kernelsum.targets.target import Target
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.causes.explanation import Explanation, release_name

_NEVER_SHIPPED = Explanation(
    "never-shipped",
    "is listed by a nested manifest, and the release itself never had it",
    Remedy("Reinstalling will not help. Tell the publisher, or waive it with --allow never-shipped."),
)
_UPDATE = Remedy(
    "Reinstalling will not help. The publisher must run `kernelsum create --update` on the package after the "
    "last step that changes its files, such as strip or auditwheel."
)


def explain_unshipped(
    missing: Mapping[str, Sequence[Claim]], target: Target, claimed: Catalog
) -> dict[str, Explanation]:
    """Explain the missing files that only a nested manifest lists.

    A project may split its files over several wheels. A file that another installed distribution owns was
    therefore shipped, and has been lost since.
    """
    explanations = dict.fromkeys(claimed.never_shipped(missing), _NEVER_SHIPPED)
    if not explanations:
        return {}
    for neighbour in target.neighbours():
        owner = release_name(neighbour)
        for entry in neighbour.files:
            if entry.path in explanations:
                remedy = Remedy(f"Reinstall {owner}.")
                explanations[entry.path] = Explanation(None, f"is absent, and {owner} ships it", remedy)
    return explanations


def explain_stale_manifests(
    modified: Iterable[str],
    claims: Mapping[str, Sequence[Claim]],
    claimed: Catalog,
    hashed: Mapping[str, Hashed],
) -> dict[str, Explanation]:
    """Explain the files that an outer manifest has right, and that only manifests below it disagree with."""
    listed_by = {placed.label: placed.listed_by for placed in claimed.manifests}
    explanations = {}
    for path in modified:
        wrong = {claim.manifest for claim in claims[path] if not compare.agrees(claim.entry, hashed[path])}
        right = {claim.manifest for claim in claims[path] if compare.proves(claim.entry, hashed[path])}
        if all(right.intersection(_outer_manifests(label, listed_by)) for label in wrong):
            message = f"matches its outer manifest, but {min(wrong)} lists other bytes for it"
            explanations[path] = Explanation("stale-manifest", message, _UPDATE)
    return explanations


def _outer_manifests(label: str, listed_by: Mapping[str, str | None]) -> list[str]:
    """Return the labels of the manifests above a manifest, from the nearest to the outermost."""
    labels = []
    outer = listed_by[label]
    while outer:
        labels.append(outer)
        outer = listed_by[outer]
    return labels
