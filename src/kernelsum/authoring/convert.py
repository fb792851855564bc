"""Load one manifest without losing any part of it, and write it in another format."""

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


def load(location: str, engine: Engine) -> Manifest:
    """Load a manifest file, or the manifest of a folder or archive."""
    placed, tree = named.load(FolderTree, location, engine)
    with closing(tree):
        return require_complete(placed, location)


def convert(manifest: Manifest, format_name: Format) -> tuple[bytes, list[str]]:
    """Write a manifest in a format. Return its bytes, and the paths left out for want of a digest."""
    for entry in manifest.files:
        if entry.algorithm and not entry.digest:
            raise ManifestError(f"{entry.path} has a digest of the unknown algorithm {entry.algorithm!r}")
    # Only a RECORD can list a file without a digest.
    if format_name == "record":
        return formats.write(format_name, manifest.files), []

    kept_entries = [entry for entry in manifest.files if entry.digest]
    kept_paths = {entry.path for entry in kept_entries}
    dropped_paths = []
    for entry in manifest.files:
        # A RECORD's row for itself never has a digest, so leaving that out loses nothing.
        if entry.path not in kept_paths and record.root_of(entry.path) is None:
            dropped_paths.append(entry.path)
    return formats.write(format_name, kept_entries), dropped_paths


def require_parsed(placed: PlacedManifest, label: str) -> None:
    """Refuse a manifest that is unreadable or partly malformed. `label` names it in the error."""
    if placed.failure:
        raise ManifestError(f"{label} {placed.failure.message}")
    if placed.manifest.problem:
        problem = findings.recognise_lookalike(placed.data) or placed.manifest.problem
        raise ManifestError(f"{label} {problem}")


def require_complete(placed: PlacedManifest, label: str) -> Manifest:
    """Return a manifest that passes `require_parsed`, unless it is kernel metadata without digests."""
    require_parsed(placed, label)
    if placed.manifest.lacks_digest:
        raise ManifestError(f"{label} has no digest; build it again with a current kernel-builder")
    return placed.manifest
