"""Every rule that lets a file of an environment pass without a digest, and every folder that is skipped.

Each of them is a hole, so it names files by exact name and place, and a file that could hold code must
also have known content. `scope.make_scope` gives the order of the rules.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from kernelsum.core import digests, limits, paths
from kernelsum.core.manifest import FileDigest
from kernelsum.formats import conda, record
from kernelsum.formats.json_document import load_json
from kernelsum.formats.text import encode_text
from kernelsum.targets.environments import interpreter, layout
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.environments.undigested import UndigestedRows
from kernelsum.targets.exemptions import SKIPPED_FOLDERS
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import EXEMPT, OUTSIDE, PROVEN, PathStatus
from kernelsum.trees.base import Inventory, Node

# The operating system's own folders in the unpacked root of an image.
SKIPPED_IN_AN_IMAGE = frozenset(("proc", "sys", "dev"))
# Where a conda installation keeps its downloads and its other environments.
_CONDA_STORES = ("pkgs", "envs")
_CONDA_STORE = PathStatus(
    "uncovered", "holds conda's downloads or other environments, which were not checked"
)
_BOOKKEEPING = PathStatus("uncovered", "is a folder of git or huggingface_hub, whose files were not checked")

# Paths as seen from the prefix. None is on Python's path.
_SCAFFOLDING = re.compile(
    r"""
    \.gitignore | \.lock | \.project | CACHEDIR\.TAG | \.nonadmin | \.messages\.txt
    | (?:bin|Scripts)/ (?:
        pydoc\.bat
        | activate_this\.py
        | (?:[Aa]|dea)ctivate (?:\.(?:bat|csh|fish|nu|ps1|xsh))?
    )
    | conda-meta/ (?:
        history | state | created_at | pinned | frozen
        | pixi | pixi_env_prefix | \.pixi-environment-fingerprint
    )
    """,
    re.VERBOSE,
)
# Beside the interpreter, such a file changes where Python looks for modules, even if it is empty.
_PATH_CONFIGURATION = re.compile(r"pyvenv\.cfg|pybuilddir\.txt|.*\._pth", re.S)
_CHANGES_PATH = PathStatus("unlisted", "changes where Python looks for modules, and no record owns it")
# virtualenv "seeds" a new environment with these distributions, and leaves an empty marker for each.
_SEED_MARKER = re.compile(r"(?:pip|setuptools|wheel)-[\d.]+\.virtualenv")
_SEED_LAUNCHER = re.compile(r"(?:pip|wheel|easy_install)(?:-?3(?:\.\d+)?)?(?:\.exe)?")

# The files that an installer adds to a dist-info: text of a fixed shape, or a JSON object.
_TEXT_NOTES = {
    # Bazel's rules give their web address as their name.
    "INSTALLER": re.compile(rb"(?:[\w .+-]{1,64}|https://[\w./-]{1,64})\r?\n?"),
    "REQUESTED": re.compile(b""),
    "REFER_TO": re.compile(rb"[^\0\n]{1,4096}"),
}
_JSON_NOTES = ("direct_url.json", "uv_cache.json", "uv_build.json")
_NOTES = frozenset((*_TEXT_NOTES, *_JSON_NOTES))

_AT_TOP_OF_SITE = ("_virtualenv.py", "_virtualenv.pth", ".lock", "README.txt")
_HOOK_LINE = re.compile(rb"import _virtualenv\r?\n?")
# The sha256 of each _virtualenv.py that uv 0.4 to 0.11 and virtualenv 20.16 to 21.5 write.
_KNOWN_HOOKS = {
    "6cf30c56faf2a55228914dbbd17f8088ed371ebb08f5e7fa6fd931f913fcaf1d",
    "c9199315871b11b12df226f890a38e66e63191e1adbfb11a66e6861151b33fca",
    "119e4eb9c1a39e6ffd220840844bd326fa1bd3acf2f1c9fa0612949aedc228a5",
    "0aeb86546345c1d0fada097536e35525714d5cdbcc2d8eb3f9912a955044fcff",
    "0f20351ea7e90039c46d3fabdef991f28b1e3ff33eb13ee6f0d5cd21ea0e8b14",
    "bec6155ff7bfc88f8e79e481f27fd7ee0a3b40eeca9bfeb41f4c4b997b2f8100",
    "02943e192823d75212f206e1f2991ac572119882683a95dfbb7a1b913d7b14b5",
    "e8c426ce260f866254ff35cefedc8b3efbd6d1446d99d7a4cdeb0095f98a8b8f",
    "460589e83387d4dfe5fd84d41c5f6979599f5cd080983d73c832549161c80435",
}

_UNUSABLE_LINK = "is a link for which conda records no usable digest"
_LINK_TO_UNVERIFIED = "is a link to a folder that was not verified, and conda records no usable digest for it"


class CondaLinks:
    """The rule for conda's links, for which it records the digest of whatever they once led to."""

    def __init__(self, site: Site, manifests: Sequence[PlacedManifest], *, covers_prefix: bool) -> None:
        """`covers_prefix` says that the target reports every file of the prefix that `manifests` omit."""
        self._site = site
        self._manifests = manifests
        self._covers_prefix = covers_prefix
        self._statuses: dict[str, PathStatus] = {}

    def take_over(self, placed: PlacedManifest) -> PlacedManifest:
        """Decide a manifest's links that cannot be hashed as files, and return it without their digests."""
        if not placed.manifest.links:
            return placed
        links = set(map(self._site.scheme.from_prefix, placed.manifest.links))
        statuses = {}
        for entry in placed.files:
            if entry.path in links:
                status = self._status_of(entry)
                if status:
                    statuses[entry.path] = status
        self._statuses.update(statuses)
        files = [FileDigest(row.path, None, None) if row.path in statuses else row for row in placed.files]
        return placed._replace(files=files)

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: status for path, status in self._statuses.items() if path in nodes}

    def _status_of(self, link: FileDigest) -> PathStatus | None:
        """Return the status of a link, or None if it is to be checked like any other file."""
        site = self._site
        text = site.tree.link_text(link.path)
        if text is None:
            return None
        # pixi records the digest of the link's own text.
        if link.digest == digests.compute("sha256", encode_text(text)):
            return PROVEN
        destination = site.tree.resolve(link.path)
        if destination is None:
            return None
        if destination in site.owned:
            if link.digest and site.owned[destination] == link.digest:
                return None
            return PathStatus("uncovered", _UNUSABLE_LINK)
        never_led_to_a_file = link.digest is None or link.digest in digests.EMPTY_DIGESTS
        node = site.tree.node(destination)
        if not never_led_to_a_file or node not in (Node.FOLDER, None):
            return None
        if node is Node.FOLDER and not self._is_verified_folder(destination):
            return PathStatus("uncovered", _LINK_TO_UNVERIFIED)
        return PathStatus("uncovered", _UNUSABLE_LINK, allowed_reason="conda-link")

    def _is_verified_folder(self, folder: str) -> bool:
        """Tell whether the target answers for every file below a folder."""
        scheme = self._site.scheme
        if self._covers_prefix and scheme.real_of(folder) in self._real_listed_folders:
            return True
        for path, node in self._site.tree.list([folder], deep=True).nodes.items():
            file = paths.source_of_cache(path) or path
            if node is not Node.FOLDER and scheme.real_of(file) not in self._real_listed_files:
                return False
        return True

    @cached_property
    def _real_listed_files(self) -> set[str]:
        files: set[str] = set()
        for placed in self._manifests:
            files.update(self._site.scheme.real_of(entry.path) for entry in placed.files)
        return files

    @cached_property
    def _real_listed_folders(self) -> set[str]:
        """Return each folder that holds a listed file at any depth, and is in no folder that stays shut."""
        folders = set(map(paths.parent, self._real_listed_files))
        for folder in list(folders):
            folders.update(paths.ancestors(folder))
        shut = set(map(self._site.scheme.real_of, unopened_folders(self._site)))
        return {folder for folder in folders if paths.nearest_enclosing(folder, shut) is None}


class RecordsAndSignatures:
    """The rule that exempts the records themselves and their signatures, which a record cannot list."""

    def __init__(self, site: Site, distributions: Sequence[Distribution]) -> None:
        self._site = site
        self._distributions = distributions

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in self._paths if nodes.get(path) is Node.FILE}

    @cached_property
    def _paths(self) -> set[str]:
        record_files: set[str] = set()
        for placed in self._site.conda_records:
            record_files.update(placed.own_and_signature_paths())
        for distribution in self._distributions:
            if distribution.record:
                record_files.update(distribution.record.own_and_signature_paths())
        return record_files


class ProvenLaunchers:
    """The rule that proves a launcher without a digest, if it only calls its entry point."""

    def __init__(self, rows: UndigestedRows) -> None:
        self._rows = rows

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        entry_points = self._rows.launchers_among(nodes)
        if not entry_points:
            return {}
        from kernelsum.targets.environments import launchers

        site = self._rows.site
        judge = interpreter.ShebangJudge(site.scheme)
        statuses = {}
        for path, data in site.tree.read(entry_points, launchers.MAX_BYTES):
            if isinstance(data, OSError):
                continue
            shebang = launchers.shebang_of(data, entry_points[path])
            if shebang and judge.is_only_a_path(shebang):
                doubt = judge.doubt_about(path, shebang)
                statuses[path] = PathStatus("uncovered", doubt) if doubt else PROVEN
        return statuses


class LegacyFiles:
    """The rule for the files of an egg-info distribution, which has one finding for all of them."""

    def __init__(self, site: Site, distributions: Sequence[Distribution]) -> None:
        self._site = site
        self._distributions = distributions

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        if not any(distribution.is_legacy for distribution in self._distributions):
            return {}
        from kernelsum.targets.environments.legacy import LegacyInstalls

        installs = LegacyInstalls(self._site, self._distributions)
        files = [path for path, node in nodes.items() if node is Node.FILE]
        return {path: OUTSIDE for path in files if installs.accounts_for(path)}


class KnownContent:
    """The rule for files that tools leave in site-packages. Each must hold what its tool writes."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        candidates = [path for path, node in nodes.items() if node is Node.FILE and _has_known_name(path)]
        statuses = {}
        for path, data in self._site.tree.read(candidates, limits.SIGNATURE_BYTES):
            if isinstance(data, bytes):
                status = self._status_of(path, data)
                if status:
                    statuses[path] = status
        return statuses

    def _status_of(self, path: str, data: bytes) -> PathStatus | None:
        if _is_installer_note(path):
            return _exempt_if(_is_well_formed_note(paths.base_name(path), data))
        if path == ".lock":
            return _exempt_if(not data)
        if path == "README.txt":
            return self._status_of_readme()
        creator = self._creator()
        if creator is None:
            return None
        if path == "_virtualenv.pth":
            return _exempt_if(_HOOK_LINE.fullmatch(data) is not None)
        if path == "_virtualenv.py":
            return _status_of_hook(data, creator)
        # Only a seed's marker is left.
        return _exempt_if(creator == "virtualenv" and not data)

    def _creator(self) -> str | None:
        """Return the tool that made the environment, if it is one that installs a start-up hook."""
        for tool in ("uv", "virtualenv"):
            if tool in self._site.scheme.configuration:
                return tool
        return None

    def _status_of_readme(self) -> PathStatus | None:
        is_in_standard_library = self._site.tree.node("../os.py") is Node.FILE
        if is_in_standard_library:
            return PathStatus(
                "uncovered", "is the note that Python itself puts in site-packages", only_lacks_a_digest=True
            )
        return None


class Scaffolding:
    """The rule for what the tool that made an environment leaves in the prefix, outside site-packages."""

    def __init__(self, site: Site, distributions: Sequence[Distribution]) -> None:
        self._site = site
        self._interpreter = interpreter.Interpreter(site.scheme, distributions)

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        statuses = {}
        for path, node in nodes.items():
            if not self._site.scheme.is_in_site(path):
                status = self._status_of(path, node)
                if status:
                    statuses[path] = status
        return statuses

    def _status_of(self, path: str, node: Node) -> PathStatus | None:
        scheme = self._site.scheme
        name = scheme.relative_to_prefix(path)
        if node is Node.FOLDER_LINK:
            lib = f"{scheme.prefix.rstrip('/')}/lib"
            return _exempt_if(name == "lib64" and self._site.tree.real(path) == lib)
        if node in (Node.FILE, Node.BROKEN_LINK) and _SCAFFOLDING.fullmatch(name):
            return EXEMPT
        if node is Node.FILE and path == scheme.venv_file:
            return self._interpreter.fault_of_configuration() or EXEMPT
        if node in (Node.FILE, Node.BROKEN_LINK) and _is_interpreter(scheme, path):
            return self._interpreter.fault_of_program(path) or EXEMPT
        if node is not Node.FILE or paths.parent(path) != scheme.scripts:
            return None
        if _PATH_CONFIGURATION.fullmatch(paths.base_name(path)):
            return _CHANGES_PATH
        if _SEED_LAUNCHER.fullmatch(paths.base_name(path)) and "virtualenv" in scheme.configuration:
            return PathStatus(
                "uncovered", "is a launcher that virtualenv seeds without a digest", only_lacks_a_digest=True
            )
        return None


def excuse_closed_links(site: Site, inventory: Inventory) -> Inventory:
    """Take scaffolding that this user may not follow, such as a link into /root, for a broken link."""
    closed = set()
    for fault in inventory.faults:
        name = site.scheme.relative_to_prefix(fault.path)
        is_scaffolding = _is_interpreter(site.scheme, fault.path) or _SCAFFOLDING.fullmatch(name)
        if is_scaffolding and site.tree.link_text(fault.path) and fault.path not in site.owned:
            closed.add(fault.path)
    if not closed:
        return inventory
    nodes = dict(inventory.nodes)
    nodes.update(dict.fromkeys(closed, Node.BROKEN_LINK))
    return Inventory(nodes, tuple(fault for fault in inventory.faults if fault.path not in closed))


def _is_interpreter(scheme: layout.Scheme, path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return folder == scheme.scripts and interpreter.NAME.fullmatch(name) is not None


def _exempt_if(condition: bool) -> PathStatus | None:
    return EXEMPT if condition else None


def _has_known_name(path: str) -> bool:
    return path in _AT_TOP_OF_SITE or _SEED_MARKER.fullmatch(path) is not None or _is_installer_note(path)


def _is_installer_note(path: str) -> bool:
    folder, _, name = path.partition("/")
    return name in _NOTES and folder.endswith(record.FOLDER_SUFFIX)


def _is_well_formed_note(name: str, data: bytes) -> bool:
    if name in _TEXT_NOTES:
        return _TEXT_NOTES[name].fullmatch(data) is not None
    try:
        return isinstance(load_json(data), dict)
    except ValueError:
        return False


def _status_of_hook(data: bytes, creator: str) -> PathStatus:
    digest = digests.compute("sha256", data.replace(b"\r\n", b"\n"))
    if digest.hex() in _KNOWN_HOOKS:
        return EXEMPT
    return PathStatus("uncovered", f"is a start-up hook, but none that {creator} is known to write")


def unopened_folders(site: Site) -> dict[str, PathStatus]:
    """Return the folders that are not looked through, each with the one finding that it gets.

    None is exempt, as it would be in a checkout, because much in an environment can point into a folder.
    """
    folders = {}
    for name in SKIPPED_FOLDERS:
        folders[name] = _BOOKKEEPING
        folders[paths.join(site.scheme.to_prefix, name)] = _BOOKKEEPING
    if site.conda_records:
        for name in _CONDA_STORES:
            folders[paths.join(site.scheme.to_prefix, name)] = _CONDA_STORE
    return folders


def is_conda_download(folder: str, nodes: Mapping[str, Node]) -> bool:
    """Tell whether a folder of an image lies in conda's downloads, whose records are not meant to match."""
    prefix, separator, _ = folder.partition("/pkgs/")
    return bool(separator) and f"{prefix}/{conda.META_FOLDER}" in nodes
