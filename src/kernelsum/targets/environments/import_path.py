"""Work out where a Python looks for modules, and report the copies that would win over the installed ones.

The same search serves this machine, an image and a process. It only lists trees, and imports nothing.
"""

import os
import posixpath
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import NamedTuple

from kernelsum.core import digests, paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.errors import LimitError, TargetError
from kernelsum.formats.record import canonical_name
from kernelsum.targets.environments import distributions, layout, shadows
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import TreeOpener
from kernelsum.targets.target import Target
from kernelsum.trees.base import FOLDERS, Node, Tree

# The folder above a site-packages on POSIX, such as python3.13t.
_VERSIONED_FOLDER = re.compile(r"(?:python|pypy)(?P<version>\d\.\d+)t?")
_SMALL_TEXT_BYTES = 1 << 20
# A package whose __init__.py calls one of these shares its name with the other folders on the path.
_NAMESPACE_CALLS = (b"extend_path(", b"declare_namespace(")


class _Source(NamedTuple):
    """A reason for which Python looks in a folder."""

    # The end of a finding's message.
    description: str
    advice: str


_PYTHONPATH = _Source("is on PYTHONPATH", "Take the folder off PYTHONPATH.")
_USER_SITE = _Source("is the user's site-packages", "Uninstall the user's copy, or set PYTHONNOUSERSITE=1.")
_WORKING_FOLDER = _Source("is the working folder", "Start Python in another folder, or with -P.")
_SYS_PATH = _Source("is on sys.path", "Take its folder off Python's path, or run from another folder.")


class _Entry(NamedTuple):
    """A folder or zip in which Python looks for modules."""

    location: str
    source: _Source


class ImportPath(NamedTuple):
    """The places in which a Python looks for modules, apart from its own installation."""

    open_tree: TreeOpener
    # In Python's order. A site that is not among them comes after them all.
    entries: Sequence[_Entry]
    # The folder below which the user's site-packages lies, or None if Python is told not to use that.
    user_base: str | None = None


def of_this_python(open_folder: TreeOpener) -> ImportPath:
    """Return the import path of the program that called the library, which is known exactly."""
    entries = [_Entry(os.path.abspath(entry), _SYS_PATH) for entry in distributions.import_path()]
    return ImportPath(open_folder, entries)


def of_this_shell(open_folder: TreeOpener) -> ImportPath:
    """Return the import path that a Python would have if it were started here and now."""
    import site

    variables = {**os.environ, "PYTHONUSERBASE": site.getuserbase()}
    working_folder = None
    with suppress(FileNotFoundError):
        working_folder = os.getcwd()
    return from_variables(open_folder, variables, working_folder, separator=os.pathsep)


def of_image(image: Tree) -> ImportPath:
    """Return the import path that a Python has in a container of an image."""
    configuration = image.image_configuration
    user, _, _ = configuration.user.partition(":")
    return from_variables(image.at, configuration.variables, configuration.working_folder or "/", user or "0")


def from_variables(
    open_tree: TreeOpener,
    variables: Mapping[str, str],
    working_folder: str | None,
    user: str = "0",
    separator: str = ":",
) -> ImportPath:
    """Return the import path of a Python that is started with these variables, in a folder and as a user."""
    entries = []
    if working_folder and not variables.get("PYTHONSAFEPATH"):
        entries.append(_Entry(working_folder, _WORKING_FOLDER))
    if variables.get("PYTHONPATH"):
        # Python takes an empty entry for the working folder, as the join does.
        for entry in variables["PYTHONPATH"].split(separator):
            if working_folder or os.path.isabs(entry):
                entries.append(_Entry(os.path.join(working_folder or "", entry), _PYTHONPATH))
    if variables.get("PYTHONNOUSERSITE", "") not in ("", "0"):
        return ImportPath(open_tree, entries)
    user_base = variables.get("PYTHONUSERBASE")
    if not user_base:
        home = variables.get("HOME") or _home_of(user, open_tree("/"))
        user_base = posixpath.join(home, ".local")
    return ImportPath(open_tree, entries, os.path.join(working_folder or "", user_base))


def _home_of(user: str, root: Tree) -> str:
    """Look up the home folder of a user's name or number, as a container runtime does."""
    with suppress(OSError):
        for line in root.head("etc/passwd", _SMALL_TEXT_BYTES).decode("utf-8", "replace").splitlines():
            # The fields are the name, the password, the number, the group, a comment, the home and the shell.
            fields = line.split(":")
            if len(fields) == 7 and user in (fields[0], fields[2]):
                return fields[5]
    return "/root" if user in ("0", "root") else "/"


def add_shadows(targets: Sequence[Target], import_path: ImportPath) -> list[Target]:
    """Return the targets of installations, with a note for each file that shadows an installed module."""
    return [target.with_notes(_ShadowSearch(target, import_path).findings()) for target in targets]


class _ShadowSearch:
    """The search of an import path for other copies of the modules in one site."""

    def __init__(self, target: Target, import_path: ImportPath) -> None:
        self._tree = target.tree
        self._import_path = import_path
        self._scheme = Scheme(target.tree)
        # A baseline has no name, and the modules that it vouches for are in the distributions' manifests.
        self._records = [placed for placed in target.outermost if placed.manifest.provenance.name]
        self._versioned_folder = _VERSIONED_FOLDER.fullmatch(paths.base_name(paths.parent(self._scheme.site)))

    @cached_property
    def _site(self) -> Site:
        return Site(self._scheme)

    def findings(self) -> list[Finding]:
        """Return one finding for each file that shadows a module, however many distributions have that."""
        # A conda environment without Python has no site, and so no modules.
        if layout.is_prefix(self._tree):
            return []
        by_path: dict[str, Finding] = {}
        is_before_site = True
        for entry in self._entries():
            if self._import_path.open_tree(entry.location).real("") == self._scheme.site:
                is_before_site = False
                continue
            for finding in self._search_entry(entry, is_before_site):
                first = by_path.get(finding.path, finding)
                # The working folder is the weakest reason, and may be on PYTHONPATH as well.
                if first.allowed_reason and not finding.allowed_reason:
                    first = finding
                labels = dict.fromkeys((*first.manifests, *finding.manifests))
                by_path[finding.path] = first._replace(manifests=tuple(labels))
        return list(by_path.values())

    def _entries(self) -> list[_Entry]:
        """Return the entries of the path, with the user's site where the site's own Python would put that."""
        entries = list(self._import_path.entries)
        user_site = self._user_site()
        if user_site is None:
            return entries
        configuration = self._scheme.configuration
        if configuration:
            if configuration.get("include-system-site-packages", "true").lower() != "true":
                return entries
            # A virtual environment comes before the user's site, and any other installation after it.
            entries.append(_Entry(paths.to_native(self._scheme.site), _PYTHONPATH))
        return [*entries, _Entry(user_site, _USER_SITE)]

    def _user_site(self) -> str | None:
        """Return the user's site for the site's version of Python. A --target folder tells no version."""
        user_base = self._import_path.user_base
        if user_base and self._versioned_folder:
            return posixpath.join(user_base, "lib", self._versioned_folder[0], "site-packages")
        if user_base and self._scheme.to_prefix and self._site.python_version:
            # This is the layout of Windows.
            digits = "".join(self._site.python_version.split(".")[:2])
            return posixpath.join(user_base, f"Python{digits}", "site-packages")
        return None

    def _search_entry(self, entry: _Entry, is_before_site: bool) -> Iterator[Finding]:
        """Yield the findings for one entry of the path, which may be a zip or a folder inside a zip."""
        tree = self._import_path.open_tree(entry.location)
        real = tree.real("")
        if tree.node("") in FOLDERS:
            yield from self._search_folder(_Folder(tree, "", real, entry.source), is_before_site)
            return
        for location in (real, *paths.ancestors(real)):
            holder = self._import_path.open_tree(paths.to_native(paths.parent(location) or "/"))
            name = paths.base_name(location)
            if holder.node(name) is not Node.FILE:
                continue
            from kernelsum.trees.archive import open_source
            from kernelsum.trees.zip import ZipTree

            # Python passes over a file that is no zip.
            with suppress(TargetError, LimitError), closing(open_source(holder, name, location)) as source:
                inner = paths.relative(real, location)
                folder = _Folder(ZipTree(source, name), inner, real, entry.source)
                yield from self._search_folder(folder, is_before_site)
            return

    def _search_folder(self, folder: _Folder, is_before_site: bool) -> Iterator[Finding]:
        """Yield the findings for a folder. Only the rows that start with one of its names can matter."""
        names = {path.partition(".")[0] for path in folder.children("")}
        # A backport is meant to lose to the standard library.
        names = {name for name in names if name.isidentifier() and name not in sys.stdlib_module_names}
        canonical_names = {name: canonical_name(name) for name in names}
        for placed in self._records:
            distribution_name = canonical_name(placed.manifest.provenance.name or "")
            wanted = names
            if folder.source is _WORKING_FOLDER:
                wanted = {name for name in names if distribution_name.startswith(canonical_names[name])}
            if not wanted:
                continue
            rows = {row.path: row for row in placed.files if _top_module(row.path) in wanted}
            modules = shadows.modules_of(rows)
            for module, path in self._find_copies(folder, modules, rows, is_before_site):
                has_own_name = canonical_name(module.replace("/", ".")) == distribution_name
                if folder.source is _WORKING_FOLDER and not has_own_name:
                    continue
                _, provider = modules[module]
                if not self._is_own_file(folder, path, provider, placed):
                    yield _report(folder, path, provider, placed.label)

    def _find_copies(
        self,
        folder: _Folder,
        modules: shadows.Modules,
        rows: Mapping[str, FileDigest],
        is_before_site: bool,
    ) -> Iterator[tuple[str, str]]:
        """Yield each module that a folder would supply in the site's place, with the file that does so."""
        version = self._versioned_folder["version"] if self._versioned_folder else None
        # Python looks for a module of a regular package only in that package's own folder.
        namespaces = {""}
        for module in sorted(modules):
            if paths.parent(module) not in namespaces:
                continue
            is_namespace = shadows.is_namespace(module, modules)
            _, provider = modules[module]
            path = folder.file_of_module(module, version)
            if path is None:
                if is_namespace:
                    namespaces.add(module)
            elif not is_namespace and folder.declares_same_namespace(path, rows[provider]):
                namespaces.add(module)
            # A namespace loses to a module of its name wherever that is.
            elif is_before_site or is_namespace:
                yield module, path

    def _is_own_file(self, folder: _Folder, path: str, provider: str, placed: PlacedManifest) -> bool:
        """Tell whether a file is a link to the installed module, or the distribution's script or source."""
        # A distribution's own scripts lie beside the running script, and so on its path.
        scripts = [row.path for row in placed.files if row.path.startswith("../") and row.path.endswith(path)]
        real = self._import_path.open_tree(paths.to_native(folder.real)).real(path)
        if real in map(self._tree.real, [provider, *scripts]):
            return True
        # An editable install is meant to be imported from elsewhere, and has a finding of its own.
        versions = self._site.named(placed.manifest.provenance.name or "")
        return any(distribution.is_editable for distribution in versions)


class _Folder:
    """An entry of the import path that has been opened. Its methods take paths relative to the entry."""

    def __init__(self, tree: Tree, folder: str, real: str, source: _Source) -> None:
        self._tree = tree
        self._prefix = paths.join(folder, "")
        self.real = real
        self.source = source
        self._listings: dict[str, dict[str, Node]] = {}

    def children(self, folder: str) -> Mapping[str, Node]:
        """Return what lies directly in a folder. A zip lists no folders, so its files stand for them."""
        if folder not in self._listings:
            parent = (self._prefix + folder).rstrip("/")
            start = len(paths.join(parent, ""))
            listing = {}
            for path, node in self._tree.list([parent], deep=bool(self._tree.container)).nodes.items():
                name, slash, _ = path[start:].partition("/")
                if name:
                    listing[paths.join(folder, name)] = Node.FOLDER if slash else node
            self._listings[folder] = listing
        return self._listings[folder]

    def file_of_module(self, module: str, version: str | None) -> str | None:
        """Return the file from which Python would import a module, or None if there is no such file."""
        nodes = dict(self.children(paths.parent(module)))
        if nodes.get(module) in FOLDERS:
            nodes.update(self.children(module))
        starts = (f"{module}.", f"{module}/__init__.")
        files = [path for path, node in nodes.items() if node is Node.FILE and path.startswith(starts)]
        modules = shadows.modules_of(path for path in files if shadows.suits_python(path, version))
        if module not in modules:
            return None
        _, path = modules[module]
        return path

    def declares_same_namespace(self, path: str, installed: FileDigest) -> bool:
        """Tell whether a file is the installed __init__.py of a namespace, byte for byte."""
        if path != installed.path or installed.algorithm not in digests.STRONG:
            return False
        try:
            data = self._tree.head(self._prefix + path, _SMALL_TEXT_BYTES)
        except OSError:
            return False
        is_the_same = digests.compute(str(installed.algorithm), data) == installed.digest
        return is_the_same and any(call in data for call in _NAMESPACE_CALLS)


def _top_module(path: str) -> str:
    """Return the first part of the name of the module that a path of a site belongs to."""
    return path.partition("/")[0].partition(".")[0]


def _report(folder: _Folder, path: str, provider: str, label: str) -> Finding:
    """Report a file that shadows a module. On the caller's own `sys.path`, that is certain and an error."""
    source = folder.source
    finding = Finding(
        "unlisted",
        posixpath.join(folder.real, path),
        f"would be imported in place of {provider}, as {folder.real} {source.description}",
        (label,),
        cause="shadowed",
        remedy=Remedy(source.advice),
    )
    if source is _SYS_PATH:
        return finding
    gap = finding._replace(kind="uncovered", kind_if_anchored="unlisted")
    if source is _WORKING_FOLDER:
        return gap._replace(allowed_reason="working-folder")
    return gap
