"""Wheels, zips, tars and conda packages as targets."""

from collections.abc import Iterable, Mapping, Sequence

from kernelsum import formats, trees
from kernelsum.core import paths
from kernelsum.core.findings import Finding, finding
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.errors import TargetError
from kernelsum.formats import record
from kernelsum.hashing.engine import Engine
from kernelsum.targets import discovery, packages, placement
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Scope, Standing, Target, whole
from kernelsum.trees.base import Node, Tree
from kernelsum.trust import subject

_DESCRIPTIONS = ("/pyvenv.cfg", "/direct_url.json", "/entry_points.txt", "/INSTALLER", "/WHEEL", ".pth")
_FINDER = Standing("gap", "is a record that the Finder of macOS adds", "__MACOSX")


def is_wheel(name: str) -> bool:
    return name[-4:].lower() == ".whl"


def is_worth_keeping(path: str) -> bool:
    """Whether a stream's member is one that classification reads."""
    named = f"/{path}".endswith(_DESCRIPTIONS + SIGNATURE_SUFFIXES)
    return named or any(reader.root_of(path) is not None for reader in formats.READERS.values())


def target(folder: Tree, name: str, label: str, engine: Engine) -> Target:
    """The archive that is the file `name` of a folder. It may hold no manifest, unless it is a wheel."""
    tree = trees.open_archive(folder, name, label, is_worth_keeping, engine)
    try:
        nodes = tree.list([""], deep=True).nodes
        found = _wheel_record(tree, name, nodes)
        if is_wheel(name) and not found:
            raise TargetError(f"{label} holds no manifest: a wheel needs *.dist-info/RECORD; build it again")
        found = found or discovery.outermost(tree, discovery.candidates(nodes))
    except BaseException:
        tree.close()
        raise
    assert tree.container
    itself = subject.of_container(tree.container, name, folder)
    # A file that is not named as an archive was pinned for its own bytes, not for what could lie inside.
    inner = 1 if trees.is_named_as_an_archive(name) else 0
    found = [placed._replace(subjects=(*placed.subjects[:inner], itself)) for placed in found]
    return packages.target(label, tree, found, scope(tree, name))._replace(notes=merge_conflicts(nodes))


def scope(tree: Tree, name: str) -> Scope:
    def standings(nodes: Mapping[str, Node]) -> Mapping[str, Standing]:
        return {path: _FINDER for path in nodes if path.startswith(f"{_FINDER.group}/")}

    # An installer would put the Finder's records into site-packages.
    return whole(tree) if is_wheel(name) else whole(tree)._replace(standings=standings)


def _wheel_record(tree: Tree, name: str, nodes: Mapping[str, Node]) -> list[PlacedManifest]:
    """A wheel has one RECORD. Any other is content, and cannot vouch for files added with it."""
    records = sorted(found for found in discovery.candidates(nodes) if found[1:] == ("record", ""))
    own = record.canonical_name(paths.base_name(name).partition("-")[0])
    records.sort(key=lambda found: record.canonical_name(found.path.partition("-")[0]) != own)
    read = [placement.under_root(placed, tree) for placed in placement.read(tree, records[:1])]
    return [placed for placed in read if is_wheel(name) or placed.manifest.has_digests]


def merge_conflicts(names: Iterable[str]) -> Sequence[Finding]:
    """Installers merge `.data/purelib` and `.data/platlib` into the wheel's root."""
    names = list(names)
    schemes = filter(None, map(record.data_path, [name for name in names if ".data/" in name]))
    merged = [name for scheme, name in schemes if scheme in ("purelib", "platlib")]
    taken = set(names) if merged else set()
    found = []
    for name in merged:
        if name in taken:
            message = "is in the archive twice, and installers differ on which one they keep"
            found.append(finding("conflict", name, message))
        taken.add(name)
    return found
