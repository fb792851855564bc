"""The packages in the text report: a row for each manifest, or one folded line for many packages."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from kernelsum.core.findings import fails
from kernelsum.core.report import ManifestSummary, PackageStatus, PackageVerdict
from kernelsum.reports import wording
from kernelsum.reports.wording import Line, count, indented, wrapped

_STATUS_STYLES: dict[PackageStatus, str] = {"failed": "bold red", "waived": "cyan", "intact": "green"}
_STATUS_WIDTH = len("intact  ")
# What follows a status starts in this column, and what continues a row a little further in.
_ROW_INDENT = 2 + _STATUS_WIDTH
_CONTINUATION_INDENT = _ROW_INDENT + 2
_MAX_NESTED_ROWS = 5


class Folding(NamedTuple):
    """The packages that keep their rows, and the groups of one status that get a line each."""

    kept: list[PackageVerdict]
    groups: list[list[PackageVerdict]]


def package_rows(packages: Sequence[PackageVerdict], width: int, verbose: bool) -> Iterator[Line]:
    """Yield a row for each manifest. Only a package has a status: its nested manifests follow without one."""
    shown_by_package = [_manifests_to_show(package, verbose) for package in packages]
    all_shown: list[ManifestSummary] = []
    for shown in shown_by_package:
        all_shown += shown
    format_width = max((len(manifest.format) for manifest in all_shown), default=0)
    files_width = max((len(count(manifest.entries, "file")) for manifest in all_shown), default=0)

    for package, shown in zip(packages, shown_by_package, strict=True):
        prefix = _status_prefix(package.status, 2)
        if not shown:
            yield [*prefix, ("no manifest", "")]
        for manifest in shown:
            columns = f"{manifest.format:{format_width}}  {count(manifest.entries, 'file'):>{files_width}}  "
            yield from _manifest_row([*prefix, (columns, "")], manifest, width)
            prefix = [(" " * _ROW_INDENT, "")]
        hidden = package.manifests[len(shown) :]
        if hidden:
            yield from wrapped(
                _summarise(f"with {len(hidden):,} nested manifests", hidden), _ROW_INDENT, width
            )


def fold_packages(
    packages: Sequence[PackageVerdict], targets_with_findings: Container[str], strict: bool
) -> Folding:
    """Choose the packages to fold.

    A package keeps its row if a finding of its own fails, or if it is the only package of a target whose
    findings are shown.
    """
    packages_per_target = Counter(package.target for package in packages)
    by_status: dict[PackageStatus, list[PackageVerdict]] = {status: [] for status in wording.STATUS_WORDS}
    for package in packages:
        if packages_per_target[package.target] == 1 and package.target in targets_with_findings:
            continue
        if any(fails(finding, strict) for finding in package.findings):
            continue
        by_status[package.status].append(package)
    # Folding one package would lose its name and save nothing.
    groups = [group for group in by_status.values() if len(group) > 1]
    folded: set[tuple[str, str]] = set()
    for group in groups:
        folded.update((package.target, package.manifest) for package in group)
    kept = [package for package in packages if (package.target, package.manifest) not in folded]
    return Folding(kept, groups)


def folded_lines(packages: Sequence[PackageVerdict], indent: int, width: int) -> Iterator[Line]:
    """Yield the summary of packages that share a status."""
    status = packages[0].status
    subject = count(len(packages), "package")
    targets = {package.target for package in packages}
    if len(targets) > 1:
        subject += f" in {len(targets):,} targets"
    outermost = [package.manifests[0] for package in packages if package.manifests]
    margin = indent + _STATUS_WIDTH
    if status == "failed":
        lines = wrapped(f"{_what_failed(packages)}, for a finding that belongs to no package", margin, width)
        lines += wrapped(_summarise(f"{subject} with no fault of their own", outermost), margin, width)
    else:
        lines = wrapped(_summarise(subject, outermost), margin, width)
    # The status takes the place of the first line's indent.
    _, first_text = lines[0]
    yield [*_status_prefix(status, indent), first_text]
    yield from lines[1:]


def fails_for_others(package: PackageVerdict, strict: bool) -> bool:
    """Tell whether a package fails only because of a finding that belongs to no package."""
    return package.status == "failed" and not any(fails(finding, strict) for finding in package.findings)


def _what_failed(packages: Sequence[PackageVerdict]) -> str:
    """Name what holds several packages. Only an environment has several installers' records in one target."""
    if len({package.target for package in packages}) > 1:
        return "the run"
    formats = {package.manifests[0].format for package in packages if package.manifests}
    return "the environment" if formats <= {"record", "conda"} else "the target"


def _manifests_to_show(package: PackageVerdict, verbose: bool) -> Sequence[ManifestSummary]:
    """Return all of a package's manifests, or only the outermost if many are nested in it."""
    nested_count = len(package.manifests) - 1
    if verbose or nested_count <= _MAX_NESTED_ROWS:
        return package.manifests
    return package.manifests[:1]


def _manifest_row(prefix: Line, manifest: ManifestSummary, width: int) -> Iterator[Line]:
    """Yield a manifest's row, and what authenticated it. A title that does not fit gets its own line."""
    if manifest.authenticated:
        row = [*prefix, ("authenticated", "green")]
    else:
        row = [*prefix, ("not authenticated", "dim")]
    title = wording.package_title(manifest)
    row_with_title = [*row, *indented(title, 2)]
    if sum(len(text) for text, _ in row_with_title) <= width:
        yield row_with_title
    else:
        yield row
        yield indented(title, _CONTINUATION_INDENT)
    if manifest.authenticated and manifest.listed_by:
        yield indented(f"through {manifest.listed_by}", _CONTINUATION_INDENT, "dim")
    elif manifest.authenticated_by:
        yield from wrapped(f"by {manifest.authenticated_by}", _CONTINUATION_INDENT, width, "dim")


def _status_prefix(status: PackageStatus, indent: int) -> Line:
    return [*indented(wording.STATUS_WORDS[status], indent, _STATUS_STYLES[status]), ("  ", "")]


def _summarise(subject: str, manifests: Sequence[ManifestSummary]) -> str:
    files = count(sum(manifest.entries for manifest in manifests), "file")
    return f"{subject}, {files}, {wording.describe_authentication(manifests)}"
