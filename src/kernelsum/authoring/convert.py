"""Load one manifest whole, and write it in another format."""

from contextlib import closing

from kernelsum import formats
from kernelsum.core import findings
from kernelsum.core.manifest import Format, Manifest
from kernelsum.errors import ManifestError
from kernelsum.formats import record
from kernelsum.hashing.engine import Engine
from kernelsum.targets import named
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.folder import FolderTree


def require_parsed(placed: PlacedManifest, where: str) -> None:
    """Refuse a manifest of which some part would be lost."""
    if placed.failure:
        raise ManifestError(f"{where} {placed.failure.message}")
    if placed.manifest.problem:
        raise ManifestError(f"{where} {findings.recognise_lookalike(placed.data) or placed.manifest.problem}")


def require_complete(placed: PlacedManifest, where: str) -> Manifest:
    require_parsed(placed, where)
    if placed.manifest.lacks_digest:
        raise ManifestError(f"{where} has no digest; build it again with a current kernel-builder")
    return placed.manifest


def load(location: str, engine: Engine) -> Manifest:
    placed, home = named.load(FolderTree, location, engine)
    with closing(home):
        return require_complete(placed, location)


def convert(manifest: Manifest, name: Format) -> tuple[bytes, list[str]]:
    """The manifest in that format, and the paths that it cannot hold for want of a digest."""
    if unknown := next((entry for entry in manifest.files if entry.algorithm and not entry.digest), None):
        raise ManifestError(f"{unknown.path} has a digest of the unknown algorithm {unknown.algorithm!r}")
    if name == "record":
        return formats.write(name, manifest.files), []
    kept = [entry for entry in manifest.files if entry.digest]
    names = {entry.path for entry in kept}
    dropped = [e.path for e in manifest.files if e.path not in names and record.root_of(e.path) is None]
    return formats.write(name, kept), dropped
