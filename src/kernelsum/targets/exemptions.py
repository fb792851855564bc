"""Every reason for which a path may pass without a digest, outside Python environments.

Each exemption is a hole in the check, so each is narrow and has a test that it cannot hide code. Those
of environments are in `targets.environments.exemptions`.

Most exemptions are rules (see `Rule`). A target's scope lists the rules for its kind of tree, and
`verification.survey` lists those that apply to every target. The first rule to answer for a path wins.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from kernelsum import formats
from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.core.shell import Remedy
from kernelsum.formats import record
from kernelsum.settings import Settings
from kernelsum.targets import conda_package
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import EXEMPT, Context, PathStatus, StatusByFolder, Target
from kernelsum.trees.base import FileStatus, Node, Tree
from kernelsum.trees.folder import real_file_path

if TYPE_CHECKING:
    from kernelsum.targets.hub import HubCaches

# What git and huggingface_hub keep at the top of a checkout. Only listed files in them are checked.
# Nothing is skipped in an archive, since all that it holds gets installed.
SKIPPED_FOLDERS = frozenset((".git", ".cache/huggingface"))

_DOCUMENT = r"(?s)(?:README|LICENSE|NOTICE)(?:\.txt|\.rst)?|.*\.md|\.gitattributes|\.gitignore"
_PYTHON_CODE = r"\.(?:py[cwd]?|pth)$|\.(?:cpython|abi3|pypy)[^/]*\.so$|/__init__\.[^/]*$"
# The names of files that change what is loaded even if they are empty.
_STEERS_LOADING = r"""(?xis)
    # A module, library, header or kernel hides another of its name that comes later on a search path.
    .* \. (?: py[cwd]? | so (?:\.[\d.]+)? | dll | dylib | h | hpp | cuh | cubin | fatbin | hsaco )
    # So does a program on Windows. Elsewhere, the execute bit shows one.
    | .* \. (?: exe | com | bat | cmd )
    # Python chooses its standard library and its path by whether these are there.
    | .* \._pth | pyvenv\.cfg | pybuilddir\.txt | Setup\.local | python\d+t? (?:_d)? \.zip
    # Loaders take a folder for a kernel, or a distribution for installed, by these.
    | metadata\.json | .* \.egg-(?: info | link )
    """
# A ref that is longer than this is no commit id.
_HUB_REF_BYTES = 128
_HUB_COMMIT = rb"[0-9a-f]{1,64}\r?\n?"
_HARMLESS_LINK = PathStatus(
    "uncovered", "is a link to a verified folder that holds no Python", allowed_reason="link-to-verified"
)
_UNCOVERED_INSTRUCTIONS = PathStatus(
    "uncovered",
    "tells installers what to do, and info/paths.json does not cover it",
    remedy=Remedy("Pin or sign the package's whole archive, and verify that."),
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


def find_locked_sdists(tree: Tree, files: Iterable[str], context: Context) -> list[str]:
    """Return the sdists among the files whose hashes a lock gives. Those need no manifest."""
    if not context.policy.locks:
        return []
    from kernelsum.locks.model import Hash, is_sdist

    locked: set[Hash] = set()
    for lock in context.policy.locks:
        locked.update(lock.file_hashes())
    algorithms = tuple({algorithm for algorithm, _ in locked})
    plan = dict.fromkeys(filter(is_sdist, files), algorithms)
    hashed = tree.measure(plan, context.engine).hashed
    return [path for path in hashed if not locked.isdisjoint(hashed[path].digests.items())]


class FilesBesideWheels:
    """Exempts what tools leave in a folder of wheels: signatures, a `.gitignore` and locked sdists.

    A signature is exempt only if the file that it signs is there. That file gets no exemption from it.
    """

    def __init__(self, tree: Tree, find_wheels: Callable[[], Sequence[str]], context: Context) -> None:
        self._tree = tree
        self._context = context
        self._find_wheels = find_wheels

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        folders = set(map(paths.parent, self._find_wheels()))
        if not folders:
            return {}
        files = [path for path, node in nodes.items() if node is Node.FILE and paths.parent(path) in folders]
        exempt = [path for path in files if paths.base_name(path) == ".gitignore"]
        exempt += find_locked_sdists(self._tree, files, self._context)
        for suffix in SIGNATURE_SUFFIXES:
            signed_paths = [path.removesuffix(suffix) for path in files if path.endswith(suffix)]
            signed_nodes = self._tree.look(signed_paths)
            exempt += [path + suffix for path in signed_paths if signed_nodes.get(path) is Node.FILE]
        return dict.fromkeys(exempt, EXEMPT)


class HubBookkeeping:
    """Exempts the blobs, refs and locks of a Hugging Face cache, where they would be `uncovered`.

    The loader reads none of them as code, except the blobs that snapshots link to. Those are checked
    through the links. But the loader does follow refs and links to folders, so those that could lead it to
    unchecked files fail an anchored run, whatever their names and in whichever repository they lie.
    """

    def __init__(
        self, tree: Tree, caches: HubCaches, status_by_folder: StatusByFolder, is_anchored: bool
    ) -> None:
        self._tree = tree
        self._caches = caches
        self._status_by_folder = status_by_folder
        self._is_anchored = is_anchored

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        if self._caches.is_empty:
            return {}
        pattern = _hub_bookkeeping_pattern()
        answers = {}
        refs = []
        for path, node in nodes.items():
            path_in_cache = self._caches.path_in_cache(path)
            if path_in_cache is None:
                continue
            status = self._status_by_folder.status_of(path)
            if status.kind != "uncovered":
                continue
            match = pattern.fullmatch(path_in_cache)
            if node is Node.FOLDER_LINK:
                # People move a repository's blobs to another disk. Only links to files lead there.
                is_link_to_blobs = path_in_cache.partition("/")[2] == "blobs"
                if status.allowed_reason and not is_link_to_blobs:
                    answers[path] = self._misleading("is a link to a folder that was not checked")
            elif match and match["ref"]:
                refs.append(path)
            elif match:
                answers[path] = EXEMPT
        for path, data in self._tree.read(refs, _HUB_REF_BYTES):
            if isinstance(data, bytes) and re.fullmatch(_HUB_COMMIT, data):
                answers[path] = EXEMPT
            else:
                answers[path] = self._misleading("is a ref that holds no commit id")
        return answers

    def _misleading(self, fault: str) -> PathStatus:
        """Return the status of a ref or link that could mislead the loader. It gets no exception."""
        message = f"{fault}, so it could lead the loader to any code"
        if self._is_anchored:
            return PathStatus("unlisted", message)
        return PathStatus("uncovered", message)


@cache
def _hub_bookkeeping_pattern() -> re.Pattern[str]:
    """Compile the names of a cache's bookkeeping, as seen from the cache. Most runs never need them."""
    from kernelsum.targets.hub import REPOSITORY_PATTERN

    digest = r"[0-9a-f]{1,64}"
    blob = rf"blobs/(?:{digest}/)*{digest}(?:\.[0-9a-f]+)?(?:\.incomplete|\.lock|\.refs)?"
    in_repository = rf"{REPOSITORY_PATTERN}/(?:{blob}|(?P<ref>refs/.+)|\.no_exist/.+|trees/{digest}\.json)"
    at_top = rf"{blob}|blobs/\.[\w.-]+|\.locks/.+|\.verified-kernels/.+|CACHEDIR\.TAG|version\w*\.txt"
    return re.compile(f"{in_repository}|{at_top}", re.S)


class CondaInfoFolders:
    """Exempts `info/`, where a conda package keeps its own description."""

    def __init__(self, packages: Iterable[PlacedManifest]) -> None:
        self._folders = set(map(conda_package.info_folder, packages))

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in nodes if paths.nearest_enclosing(path, self._folders) is not None}


def conda_instructions(
    tree: Tree, manifests: Iterable[PlacedManifest], nodes: Mapping[str, Node]
) -> dict[str, PathStatus]:
    """Take back the exemption of the files in a conda package's `info/` that installers act on.

    A pin or signature for `info/paths.json` does not cover them, as one for the whole archive does.
    """
    folders = set()
    for placed in manifests:
        trust = placed.trust
        if placed.manifest.format == "conda-package" and trust and trust.signer and not trust.covers_archive:
            folders.add(conda_package.info_folder(placed))
    if not folders:
        return {}
    in_info = [path for path in nodes if paths.parent(path) in folders]
    return {path: _UNCOVERED_INSTRUCTIONS for path in in_info if conda_package.holds_instructions(tree, path)}


class CondaLinksToOtherPackages:
    """Exempts the listed links of a conda package that lead to no file, and to no unchecked folder."""

    def __init__(self, tree: Tree, packages: Iterable[PlacedManifest]) -> None:
        self.paths: set[str] = set()
        for package in packages:
            for link in conda_package.find_links_within_prefix(tree, package):
                node = tree.node(link)
                # A link that does lead to a file is hashed like any other file.
                if node is Node.FILE:
                    continue
                if node is not Node.FOLDER_LINK or _is_checked_folder(tree.resolve(link), package):
                    self.paths.add(link)

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in self.paths if path in nodes}


def _is_checked_folder(folder: str | None, package: PlacedManifest) -> bool:
    """Tell whether a folder lies in a conda package, and its files need digests."""
    if folder == ".":
        folder = ""
    if folder is None or paths.escapes(folder) or paths.nearest_enclosing(folder, {package.root}) is None:
        return False
    # A link to the folder around a skipped one would lead there too.
    around_skipped = filter(None, map(paths.parent, SKIPPED_FOLDERS))
    unchecked = {conda_package.info_folder(package), *SKIPPED_FOLDERS, *around_skipped}
    return paths.nearest_enclosing(folder, unchecked) is None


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
    # The manifests, signatures and empty locks. No other exempt file makes a folder a verified one.
    harmless_files: Set[str]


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
        is_accounted_for = is_verified or path in links.harmless_files
        if not is_accounted_for or re.search(_PYTHON_CODE, path):
            unsafe_files.append(path)
    safe_folders = paths.folders_above(files) - paths.folders_above(unsafe_files)
    harmless = {link for link, folder in links.destinations.items() if folder in safe_folders}
    answers = dict.fromkeys(harmless, _HARMLESS_LINK)
    for lock, link in links.locks.items():
        if link in harmless:
            answers[lock] = EXEMPT
    return answers


def may_be_absent(path: str) -> bool:
    """Tell whether a file that is listed without a digest may be missing.

    virtualenv lists bytecode that it never writes, some of it outside `__pycache__`.
    """
    return record.needs_no_digest(path) or path.endswith(".pyc")


def _is_inert_empty_file(gap: Finding, file: FileStatus | None) -> bool:
    if file is None or file.size or file.is_executable:
        return False
    return re.fullmatch(_STEERS_LOADING, paths.base_name(gap.path)) is None


def _is_document(gap: Finding, file: FileStatus | None) -> bool:
    return file is not None and re.fullmatch(_DOCUMENT, paths.base_name(gap.path)) is not None


def _is_harmless_link(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "link-to-verified"


def _is_conda_link_to_no_file(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "conda-link"


def _is_repository_without_kernel(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "other-repository"


def _is_in_working_folder(gap: Finding, file: FileStatus | None) -> bool:
    return gap.allowed_reason == "working-folder"


# The unchecked paths that stay warnings in an anchored run, under their names in the reference. Only the
# last can hold code, which runs only if Python is started there.
# `file` is None for a path that is no regular file.
ANCHORED_EXCEPTIONS: dict[str, Callable[[Finding, FileStatus | None], bool]] = {
    "An empty file": _is_inert_empty_file,
    "A document": _is_document,
    "A link to a verified folder that holds no Python": _is_harmless_link,
    "A link that conda lists, and that leads to no file": _is_conda_link_to_no_file,
    "A Hub repository that holds no kernel": _is_repository_without_kernel,
    "A checkout in the working folder": _is_in_working_folder,
}


def stays_a_warning(gap: Finding, file: FileStatus | None) -> bool:
    """Tell whether an anchored run only warns of a path that could not be checked."""
    return any(applies(gap, file) for applies in ANCHORED_EXCEPTIONS.values())
