"""Tell which of an installation's files run as soon as its Python, or its pip, is started.

Every installer starts the environment's Python, if only to ask for its version. So no installer may be run
while one of these files is in doubt.
"""

import os
import re
from collections.abc import Iterable, Sequence, Set

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.core.findings import Finding
from kernelsum.targets.environments import layout
from kernelsum.trees.base import Tree
from kernelsum.trees.folder import FolderTree

# Python reads the files with these endings at the top of site-packages, and imports what they name.
_HOOK_SUFFIXES = (".pth", ".start")
# Python imports the first two by itself. Installers import the third to learn which wheels fit.
_HOOK_MODULES = frozenset({"sitecustomize", "usercustomize", "_manylinux"})
# The interpreter and its library, and the files that tell it where its standard library is.
_INTERPRETER_NAME = re.compile(
    rf"(?:lib)?(?:python|pypy)[\d.]*[tw]?(?:\.(?:so[\d.]*|dylib|dll|exe|zip|_pth))?|{re.escape(layout.VENV_FILE)}"
)


def find_startup_code(sites: Sequence[tuple[str, Sequence[Finding]]]) -> list[str]:
    """Return the reported files that Python would run as it starts, given each site's folder and findings.

    One Python reads several sites, so a hook in one site may name a module in another.
    """
    modules = set(_HOOK_MODULES)
    for folder, _ in sites:
        modules.update(_names_in_hooks(FolderTree(folder)))
    locations = set()
    for folder, findings in sites:
        for finding in _on_present_files(findings):
            if _runs_at_startup(finding, modules):
                locations.add(os.path.normpath(os.path.join(folder, finding.path)))
    return sorted(locations)


def _runs_at_startup(finding: Finding, hook_modules: Set[str]) -> bool:
    path = finding.path
    is_hook = "/" not in path and path.endswith(_HOOK_SUFFIXES)
    # A warning on the interpreter only says that no record lists it, which is usual.
    is_damaged_interpreter = finding.severity == "error" and is_part_of_interpreter(path)
    return is_hook or is_damaged_interpreter or _top_module(path) in hook_modules


def concerns_pip(findings: Iterable[Finding]) -> bool:
    """Tell whether a finding is on a part of pip, or on something that would be imported in its place."""
    return any(not finding.is_waived and _top_module(finding.path) == "pip" for finding in findings)


def is_part_of_interpreter(path: str) -> bool:
    """Tell whether a path, as seen from site-packages, is the interpreter's or the standard library's."""
    if not path.startswith("../"):
        return False
    # site-packages lies in the folder of the standard library, or on Windows beside a user's scripts.
    is_in_standard_library = not path.startswith(("../../", "../Scripts/"))
    return is_in_standard_library or _INTERPRETER_NAME.fullmatch(paths.base_name(path)) is not None


def _on_present_files(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings that are not waived, less those on absent files, which cannot run."""
    return [finding for finding in findings if not finding.is_waived and finding.kind != "missing"]


def _names_in_hooks(tree: Tree) -> set[str]:
    """Return every word of the code in the site's hooks. Any of them may name a module that is imported."""
    hooks = [name for name in tree.children("") if name.endswith(_HOOK_SUFFIXES)]
    names: set[str] = set()
    for name, data in tree.read(hooks, limits.SIGNATURE_BYTES):
        if isinstance(data, OSError):
            continue
        for line in formats.text_or_empty(data).splitlines():
            # Any other line of a .pth file only names a folder.
            if line.startswith("import") or not name.endswith(".pth"):
                names.update(re.findall(r"\w+", line))
    return names


def _top_module(path: str) -> str:
    """Return the name of the top-level module or package that a finding's path belongs to."""
    source = paths.source_of_cache(path) or path
    if paths.is_absolute(source):
        # A copy that shadows an installed module is reported by the file that Python would import.
        is_package = paths.base_name(source).startswith("__init__.")
        source = paths.base_name(paths.parent(source) if is_package else source)
    top_name = source.partition("/")[0]
    return top_name.partition(".")[0]
