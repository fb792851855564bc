"""Every reason for which a path may pass without a digest, outside Python environments.

Each exemption is a hole in the check, so each is narrow and has a test that it cannot hide code. Those
of environments are in `targets.environments.exemptions`.

Most exemptions are rules (see `Rule`). A target's scope lists the rules for its kind of tree, and
`verification.survey` lists those that apply to every target. The first rule to answer for a path wins.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from kernelsum import formats
from kernelsum.core import digests, paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.formats import conda, record
from kernelsum.settings import Settings
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import EXEMPT, PathStatus, StatusByFolder, Target
from kernelsum.trees.base import FileStatus, Node, Tree
from kernelsum.trees.folder import real_file_path

if TYPE_CHECKING:
    from kernelsum.targets.hub import HubCaches

# What git and huggingface_hub keep at the top of a checkout. Only listed files in them are checked.
# Nothing is skipped in an archive, since all that it holds gets installed.
SKIPPED_FOLDERS = frozenset((".git", ".cache/huggingface"))

_DOCUMENT = re.compile(r"(?:README|LICENSE|NOTICE)(?:\.txt|\.rst)?|.*\.md|\.gitattributes|\.gitignore", re.S)
_PYTHON_CODE = re.compile(r"\.(?:py[cwd]?|pth)$|\.(?:cpython|abi3|pypy)[^/]*\.so$|/__init__\.[^/]*$")
_HARMLESS_LINK = PathStatus(
    "uncovered", "is a link to a verified folder that holds no Python", allowed_reason="link-to-verified"
)


class ManifestsAndSignatures:
    """Exempts the outermost manifests and their signatures, which a manifest cannot list.

    That includes the manifest and the signature that the user gave, if they happen to lie in the tree.
    """

    def __init__(self, target: Target, settings: Settings) -> None:
        self.paths = _files_given_by_user(target.tree, settings)
        for placed in target.outermost:
            self.paths.update(placed.own_and_signature_paths())

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return _exempt_regular_files(self.paths, nodes)


def _files_given_by_user(tree: Tree, settings: Settings) -> set[str]:
    """Return where `--manifest`, its signatures and `--signature` lie, as seen from the tree's root."""
    if tree.store:
        # The user's files are on this machine's disk, and so in no archive or image.
        return set()
    locations = []
    if isinstance(settings.signature, str):
        locations.append(settings.signature)
    if settings.manifest:
        locations.append(settings.manifest)
        locations += [settings.manifest + suffix for suffix in SIGNATURE_SUFFIXES]
    return {paths.path_from(tree.real(""), real_file_path(location)) for location in locations}


class CopiesOfManifest:
    """Exempts the tree's own copies of a manifest that is kept elsewhere, and their signatures.

    A copy must have the very same bytes, because loaders act on what it says.
    """

    def __init__(self, tree: Tree, original: PlacedManifest) -> None:
        self._tree = tree
        self._original = original

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        original = self._original
        file_name = paths.base_name(original.label)
        candidates = {candidate.path for candidate in formats.find(nodes) if not candidate.root}
        candidates.update(path for path in nodes if paths.base_name(path) == file_name)
        files = [path for path in candidates if nodes[path] is Node.FILE]
        exempt = []
        # One more byte is read, so that a longer file does not pass as a copy.
        for path, data in self._tree.read(files, len(original.data) + 1):
            if data == original.data:
                copy = original._replace(path=path)
                exempt += copy.own_and_signature_paths()
        return _exempt_regular_files(exempt, nodes)


def git_pointer_file(nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
    """Exempt the `.git` file that a worktree or submodule has in place of a `.git` folder."""
    return _exempt_regular_files([".git"], nodes)


class EmptyLocks:
    """Exempts an empty `X.lock`, which a downloader leaves behind, if X is listed or is a manifest's file."""

    def __init__(self, empty_locks: Mapping[str, str], listed: Set[str], manifest_files: Set[str]) -> None:
        self._locks = [
            lock for lock, locked in empty_locks.items() if locked in listed or locked in manifest_files
        ]

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return _exempt_regular_files(self._locks, nodes)


def find_empty_locks(
    tree: Tree, nodes: Mapping[str, Node], statuses: Mapping[str, PathStatus]
) -> dict[str, str]:
    """Map each empty lock file that would otherwise be reported to the path that it locks."""
    locked_paths = {}
    for path, node in nodes.items():
        locked = paths.file_of_lock(path)
        if locked and node is Node.FILE and statuses[path].fails_if_anchored:
            locked_paths[path] = locked
    return {lock: locked_paths[lock] for lock, file in tree.status(locked_paths).items() if not file.size}


class FilesBesideWheels:
    """Exempts what build and signing tools leave in a folder of wheels: signatures and a `.gitignore`.

    A signature is exempt only if the file that it signs is there. That file gets no exemption from it.
    """

    def __init__(self, tree: Tree, find_wheels: Callable[[], Sequence[str]]) -> None:
        self._tree = tree
        self._find_wheels = find_wheels

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        folders = set(map(paths.parent, self._find_wheels()))
        if not folders:
            return {}
        files = [path for path, node in nodes.items() if node is Node.FILE and paths.parent(path) in folders]
        exempt = [path for path in files if paths.base_name(path) == ".gitignore"]
        for suffix in SIGNATURE_SUFFIXES:
            signed_paths = [path.removesuffix(suffix) for path in files if path.endswith(suffix)]
            signed_nodes = self._tree.look(signed_paths)
            exempt += [path + suffix for path in signed_paths if signed_nodes.get(path) is Node.FILE]
        return dict.fromkeys(exempt, EXEMPT)


class CondaInfoFolders:
    """Exempts `info/`, where a conda package keeps its own description."""

    def __init__(self, conda_packages: Iterable[PlacedManifest]) -> None:
        self._folders = {paths.join(placed.root, conda.INFO_FOLDER) for placed in conda_packages}

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in nodes if paths.nearest_enclosing(path, self._folders) is not None}


class CondaLinksToOtherPackages:
    """Exempts the listed links of a conda package that lead to no bytes until the package is installed."""

    def __init__(self, tree: Tree, conda_packages: Iterable[PlacedManifest]) -> None:
        self.paths: set[str] = set()
        for placed in conda_packages:
            self.paths.update(_links_to_other_packages(tree, placed))

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in self.paths if path in nodes}


def _links_to_other_packages(tree: Tree, placed: PlacedManifest) -> list[str]:
    """Return the links that stay in the prefix, and are not meant to lead to a file of this package."""
    manifest = placed.manifest
    file_digests = {entry.digest for entry in manifest.files if entry.path not in manifest.links}
    file_digests -= digests.EMPTY_DIGESTS
    links = []
    for entry in manifest.files:
        if entry.path not in manifest.links or entry.path in manifest.escaping:
            continue
        if entry.digest in file_digests:
            continue
        path = paths.join(placed.root, entry.path)
        link_text = tree.link_text(path)
        if not link_text:
            continue
        destination = posixpath.normpath(posixpath.join(paths.parent(entry.path), link_text))
        # A link that does lead to a file is hashed like any other file.
        if not paths.escapes(destination) and tree.node(path) is not Node.FILE:
            links.append(path)
    return links


class HubBookkeeping:
    """Exempts the blobs, refs and locks of a Hugging Face cache, where they would be `uncovered`.

    The loader reads none of them as code, except the blobs that snapshots link to. Those are checked
    through the links.
    """

    def __init__(self, caches: "HubCaches", status_by_folder: StatusByFolder) -> None:
        self._caches = caches
        self._status_by_folder = status_by_folder

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        if self._caches.is_empty:
            return {}
        pattern = _hub_bookkeeping_pattern()
        answers = {}
        for path in nodes:
            path_in_cache = self._caches.path_in_cache(path)
            if path_in_cache is None or not pattern.fullmatch(path_in_cache):
                continue
            if self._status_by_folder.status_of(path).kind == "uncovered":
                answers[path] = EXEMPT
        return answers


@cache
def _hub_bookkeeping_pattern() -> re.Pattern[str]:
    """Compile the names of a cache's bookkeeping, as seen from the cache. Most runs never need them."""
    from kernelsum.targets.hub import REPOSITORY_PATTERN

    digest = r"[0-9a-f]{1,64}"
    blob = rf"blobs/(?:{digest}/)*{digest}(?:\.[0-9a-f]+)?(?:\.incomplete|\.lock|\.refs)?"
    in_repository = rf"{REPOSITORY_PATTERN}/(?:{blob}|refs/.+|\.no_exist/.+|trees/{digest}\.json)"
    at_top = rf"{blob}|blobs/\.[\w.-]+|\.locks/.+|\.verified-kernels/.+|CACHEDIR\.TAG|version\w*\.txt"
    return re.compile(f"{in_repository}|{at_top}", re.S)


def _exempt_regular_files(candidates: Iterable[str], nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
    """Exempt the candidates that are regular files. A link to a folder, of the same name, could hold code."""
    return {path: EXEMPT for path in candidates if nodes.get(path) is Node.FILE}


class FolderLinks(NamedTuple):
    """The unlisted links that lead to folders of the same tree."""

    # The folder that each link leads to.
    destinations: Mapping[str, str]
    # All that lies in those folders.
    contents: Mapping[str, Node]
    # The link that each empty lock file is named after.
    locks: Mapping[str, str]


def harmless_links(
    links: FolderLinks, statuses: Mapping[str, PathStatus], listed: Set[str], unproven: Set[str]
) -> dict[str, PathStatus]:
    """Allow each link to a verified folder that holds no Python, and exempt that link's empty lock.

    FlashInfer links its header folders at run time. Such a link adds no bytes and no module. This is
    no `Rule`, because it can be decided only after the files have been hashed.
    """
    if not links.destinations:
        return {}
    files = [path for path, node in links.contents.items() if node is not Node.FOLDER]
    # A listed file that is missing spoils its folder too, though no listing shows the file.
    unsafe_files = [path for path in unproven if path not in statuses]
    for path in files:
        is_verified = path in listed and path not in unproven
        is_accounted_for = is_verified or statuses.get(path) == EXEMPT
        if not is_accounted_for or _PYTHON_CODE.search(path):
            unsafe_files.append(path)
    safe_folders = _folders_above(files) - _folders_above(unsafe_files)
    harmless = {link for link, folder in links.destinations.items() if folder in safe_folders}
    answers = dict.fromkeys(harmless, _HARMLESS_LINK)
    for lock, link in links.locks.items():
        if link in harmless:
            answers[lock] = EXEMPT
    return answers


def _folders_above(files: Iterable[str]) -> set[str]:
    """Return every folder that holds one of the files, at any depth."""
    parents = set(map(paths.parent, files))
    folders = set(parents)
    for parent in parents:
        folders.update(paths.ancestors(parent))
    return folders


def may_be_absent(path: str) -> bool:
    """Tell whether a file that is listed without a digest may be missing.

    virtualenv lists bytecode that it never writes, some of it outside `__pycache__`.
    """
    return record.needs_no_digest(path) or path.endswith(".pyc")


def _is_empty_file(gap: Finding, file: FileStatus | None) -> bool:
    return file is not None and not file.size


def _is_document(gap: Finding, file: FileStatus | None) -> bool:
    return file is not None and _DOCUMENT.fullmatch(paths.base_name(gap.path)) is not None


def _is_harmless_link(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "link-to-verified"


def _is_conda_link_to_no_file(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "conda-link"


def _is_repository_without_kernel(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "other-repository"


def _is_in_working_folder(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "working-folder"


# The unchecked paths that stay warnings in an anchored run, under their names in docs/trust.md. Only the
# last can hold code, which runs only if Python is started there.
# `file` is None for a path that is no regular file.
ANCHORED_EXCEPTIONS: dict[str, Callable[[Finding, FileStatus | None], bool]] = {
    "An empty file": _is_empty_file,
    "A document": _is_document,
    "A link to a verified folder that holds no Python": _is_harmless_link,
    "A link that conda lists, and that leads to no file": _is_conda_link_to_no_file,
    "A Hub repository that holds no kernel": _is_repository_without_kernel,
    "A checkout in the working folder": _is_in_working_folder,
}


def stays_a_warning(gap: Finding, file: FileStatus | None) -> bool:
    """Tell whether an anchored run only warns of a path that could not be checked."""
    return any(applies(gap, file) for applies in ANCHORED_EXCEPTIONS.values())
