"""What could not be checked is a warning in a plain run, and an error in an anchored one."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from kernelsum.core import paths
from kernelsum.core.findings import Finding, Gap, finding
from kernelsum.trees.base import Status, Tree

_DOCUMENT = re.compile(r"(?:README|LICENSE|NOTICE)(?:\.txt|\.rst)?|.*\.md|\.gitattributes|\.gitignore", re.S)
# All that stays a warning in an anchored run. None of it can put code where a loader would find it.
EXCEPTIONS: dict[str, Callable[[Gap, Status | None], bool]] = {
    "An empty file": lambda _, file: file is not None and not file.size,
    "A document": lambda gap, file: file is not None and bool(_DOCUMENT.fullmatch(paths.base_name(gap.path))),
    "A link to a verified folder that holds no Python": lambda gap, _: gap.circumstance == "link-to-verified",
    "A link that conda lists, and that leads to no file": lambda gap, _: gap.circumstance == "conda-link",
    "A Hub repository that holds no kernel": lambda gap, _: gap.circumstance == "other-repository",
}
_REMEDY = "Remove it, or waive it if you trust it: a pin, signature or lock leaves nothing unchecked."
_SHOWN_NAMES = 5


def weigh(notes: Sequence[Finding | Gap], tree: Tree, is_anchored: bool) -> list[Finding]:
    """The findings among the notes, and those that the gaps among them become."""
    gaps = [note for note in notes if isinstance(note, Gap)]
    found = [note for note in notes if isinstance(note, Finding)]
    if not is_anchored:
        return found + _warnings(gaps)
    files = tree.status(gap.path for gap in gaps)
    excepted = []
    for gap in gaps:
        if any(applies(gap, files.get(gap.path)) for applies in EXCEPTIONS.values()):
            excepted.append(gap)
        else:
            found.append(finding(gap.kind, gap.path, gap.why, gap.manifests, remedy=gap.remedy or _REMEDY))
    return found + _warnings(excepted)


def _warnings(gaps: Iterable[Gap]) -> list[Finding]:
    found = []
    groups: dict[tuple[str, str], list[Gap]] = defaultdict(list)
    for gap in gaps:
        if gap.group is None:
            found.append(finding("uncovered", gap.path, gap.why, gap.manifests, remedy=gap.remedy))
        else:
            groups[gap.group, gap.why].append(gap)
    for (folder, why), group in groups.items():
        inside = sorted(gap.path.removeprefix(f"{folder}/") for gap in group)
        names = list(dict.fromkeys(path.replace("../", "").strip("/").partition("/")[0] for path in inside))
        shown = ", ".join(names[:_SHOWN_NAMES]) + (", ..." if len(names) > _SHOWN_NAMES else "")
        if len(group) == 1:
            message = (
                f"{inside[0]} {why}"
                if folder == "."
                else f"has a file that was not checked: {inside[0]} {why}"
            )
        else:
            lead = f"{len(group):,} files were" if folder == "." else f"has {len(group):,} files that were"
            message = f"{lead} not checked ({shown}): each {why}"
        manifests = tuple(dict.fromkeys(label for gap in group for label in gap.manifests))
        is_shared = not all(gap.manifests for gap in group)
        found.append(
            finding("uncovered", folder, message, () if is_shared else manifests, remedy=group[0].remedy)
        )
    return found
