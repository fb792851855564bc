"""Packages in the text report: a row for each manifest, or one line for many."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from kernelsum.core.findings import fails
from kernelsum.core.report import ManifestSummary, Status
from kernelsum.core.verdicts import PackageVerdict
from kernelsum.reports import wording
from kernelsum.reports.lines import Line, count, named, wrapped

_STYLES: dict[Status, str] = {"failed": "bold red", "waived": "cyan", "intact": "green"}
_STATUS_WIDTH = len("intact  ")
# What follows a status starts in this column, and what continues a row a little further in.
_MARGIN = 2 + _STATUS_WIDTH
_CONTINUED = _MARGIN + 2
_MOST_NESTED = 5


def rows(packages: Sequence[PackageVerdict], width: int, verbose: bool) -> Iterator[Line]:
    """Only a package has a status: its nested manifests follow it without one."""
    listed = [
        package.manifests if verbose or len(package.manifests) - 1 <= _MOST_NESTED else package.manifests[:1]
        for package in packages
    ]
    every = [manifest for manifests in listed for manifest in manifests]
    format_width = max((len(manifest.format) for manifest in every), default=0)
    files_width = max((len(count(manifest.entries, "file")) for manifest in every), default=0)
    for package, manifests in zip(packages, listed, strict=True):
        lead = _lead(package.status, 2)
        if not manifests:
            yield [*lead, ("no manifest", "")]
        for manifest in manifests:
            columns = f"{manifest.format:{format_width}}  {count(manifest.entries, 'file'):>{files_width}}  "
            yield from _row([*lead, (columns, "")], manifest, width)
            lead = [(" " * _MARGIN, "")]
        if nested := package.manifests[len(manifests) :]:
            yield from wrapped(_summary(f"with {len(nested):,} nested manifests", nested), _MARGIN, width)


def fold(
    packages: Sequence[PackageVerdict], detailed: Container[str], strict: bool
) -> tuple[list[PackageVerdict], list[list[PackageVerdict]]]:
    """The packages that keep their rows, and the others by status. `detailed` targets show their findings."""
    sizes = Counter(package.target for package in packages)
    folds: dict[Status, list[PackageVerdict]] = {status: [] for status in wording.STATUS}
    for package in packages:
        stands_for_target = sizes[package.target] == 1 and package.target in detailed
        if not stands_for_target and not any(fails(item, strict) for item in package.findings):
            folds[package.status].append(package)
    # Folding one package would lose its name and save nothing.
    several = [alike for alike in folds.values() if len(alike) > 1]
    gone = {(package.target, package.manifest) for alike in several for package in alike}
    return [package for package in packages if (package.target, package.manifest) not in gone], several


def folded(packages: Sequence[PackageVerdict], indent: int, width: int) -> Iterator[Line]:
    """Packages that share a status."""
    status, targets = packages[0].status, len({package.target for package in packages})
    subject = count(len(packages), "package") + (f" in {targets:,} targets" if targets > 1 else "")
    outermost = [manifest for package in packages for manifest in package.manifests[:1]]
    margin = indent + _STATUS_WIDTH
    first, *rest = wrapped(_summary(subject, outermost), margin, width)
    yield [*_lead(status, indent), first[-1]]
    yield from rest
    if status == "failed":
        yield from wrapped("a finding that belongs to no package fails them all", margin, width, "dim")


def _lead(status: Status, indent: int) -> Line:
    return [*named(wording.STATUS[status], indent, _STYLES[status]), ("  ", "")]


def _summary(subject: str, manifests: Sequence[ManifestSummary]) -> str:
    files = count(sum(manifest.entries for manifest in manifests), "file")
    return f"{subject}, {files}, {wording.authentication(manifests)}"


def _row(start: Line, manifest: ManifestSummary, width: int) -> Iterator[Line]:
    row = [*start, ("authenticated", "green") if manifest.authenticated else ("not authenticated", "dim")]
    title = wording.title(manifest)
    whole = [*row, *named(title, 2)]
    if sum(len(text) for text, _ in whole) <= width:
        yield whole
    else:
        yield row
        yield named(title, _CONTINUED)
    if manifest.authenticated_by and manifest.listed_by:
        yield named(f"through {manifest.listed_by}", _CONTINUED, "dim")
    elif manifest.authenticated_by:
        yield from wrapped(f"by {manifest.authenticated_by}", _CONTINUED, width, "dim")
