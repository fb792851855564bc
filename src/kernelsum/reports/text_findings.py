"""A group of like findings in the text report."""

from collections.abc import Iterator, Sequence

from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.reports import wording
from kernelsum.reports.lines import Line, more, named, wrapped

_STYLES = {"error": "bold red", "warning": "bold yellow", "waived": "bold cyan"}
# A larger group is cut to its first few paths.
_WHOLE_GROUP = {"error": 10, "warning": 5, "waived": 3}
_SAMPLE = 3
_LONG_FOLDER = 24


def group_lines(group: Sequence[Finding], width: int, verbose: bool) -> Iterator[Line]:
    first = group[0]
    yield named(wording.heading(group), 2, _STYLES[first.severity])
    names = [item.path for item in group]
    one_message = len(group) > 1 and "." not in names and len({item.message for item in group}) == 1
    if one_message:
        yield from wrapped(f"each {first.message}", 2, width)
    if folder := _long_folder(names):
        yield [("  under ", "dim"), *named(folder, 0, "bold")]
    if first.kind in ("missing", "modified") and len({item.manifests for item in group}) == 1:
        for path in first.manifests:
            place = (
                f"{path.removeprefix(folder)} in that folder" if folder and path.startswith(folder) else path
            )
            yield named(f"listed in {place}", 2, "dim")
    shown = group if verbose or len(group) <= _WHOLE_GROUP[first.severity] else group[:_SAMPLE]
    for item in shown:
        if item.path == ".":
            yield from wrapped(item.message, 4, width)
        else:
            yield named(item.path.removeprefix(folder), 4, "bold")
            if not one_message:
                yield from wrapped(item.message, 6, width)
        if item.kind == "modified" and item.expected and item.expected != item.actual:
            yield [("      expected ", "dim"), (item.expected, "")]
            yield [
                ("      actual   ", "dim"),
                (item.actual or "withheld: the file lies outside the target", ""),
            ]
    if len(shown) < len(group):
        yield more(len(group) - len(shown), "path", 4)


def _long_folder(names: Sequence[str]) -> str:
    """The folder that several names share, with its slash, or "" if it is short enough to repeat."""
    # What the first and the last in order share, all share.
    first, last = min(names).rstrip("/"), max(names)
    folder = next((above for above in paths.ancestors(first) if paths.is_under(last, above)), "")
    return f"{folder}/" if len(names) > 1 and len(folder) >= _LONG_FOLDER else ""
