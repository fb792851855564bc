"""A manifest where it lies: read once, so that the bytes authenticated are the bytes parsed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.core.findings import Finding, finding, unreadable
from kernelsum.core.manifest import FileDigest, Format, make_entries
from kernelsum.formats.listing import Listing
from kernelsum.trees.base import Node, Tree

# What openssl and cosign write, then what kernelsum only recognises.
SIGNATURE_SUFFIXES = (".sig", ".sigstore", ".sigstore.json", ".asc", ".gpg", ".minisig", ".pem")
_RECORD_SIGNATURE_SUFFIXES = (".jws", ".p7s")


@dataclass(eq=False)
class Source:
    """`path` and `root` are the target's. The bytes came from `name` in `home`, which may be elsewhere."""

    path: str
    root: str
    home: Tree
    name: str
    data: bytes
    listing: Listing
    failure: Finding | None = None
    # The entries with their paths in the target, and the paths that have no place there.
    claims: list[FileDigest] = field(default_factory=list)
    unsafe: list[str] = field(default_factory=list)
    listed_by: "Source | None" = None
    authenticated_by: str | None = None

    def signatures(self) -> list[str]:
        """Where its signatures would be in its home."""
        extra = _RECORD_SIGNATURE_SUFFIXES if self.listing.format == "record" else ()
        return [self.name + suffix for suffix in SIGNATURE_SUFFIXES + extra]

    def own_files(self) -> list[str]:
        return [self.name, *self.signatures()]

    def place_under_root(self) -> None:
        entries, escaping = self.listing.entries, self.listing.escaping
        lead = paths.join(self.root, "")
        if escaping:
            self.unsafe = [path if paths.is_absolute(path) else lead + path for path in sorted(escaping)]
            entries = [entry for entry in entries if entry.path not in escaping]
        self.claims = make_entries((lead + p, a, d, s, w) for p, a, d, s, w in entries) if lead else entries

    def place_with(self, place: Callable[[str], str | None]) -> None:
        """Place each entry where `place` says. None means that it is unsafe."""
        self.claims, self.unsafe = [], []
        for entry in self.listing.entries:
            path = place(entry.path)
            if path is None:
                self.unsafe.append(entry.path)
            else:
                self.claims.append(entry if path == entry.path else FileDigest(path, *entry[1:]))


def parse_source(tree: Tree, path: str, name: Format, root: str, data: bytes) -> Source | None:
    """None if the file is no manifest after all."""
    listing = formats.parse(data, path, name)
    return Source(path, root, tree, path, data, listing) if listing else None


def read_source(tree: Tree, path: str, name: Format, root: str) -> Source | None:
    """Like `parse_source`. A manifest that cannot be read gives a source with a `failure`."""
    try:
        if tree.nodes.get(path) is Node.SPECIAL:
            raise OSError(f"it {Node.SPECIAL.not_a_file()}")
        return parse_source(tree, path, name, root, tree.read(path, limits.MANIFEST_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        if tree.probe(path) is Node.BROKEN_LINK:
            failure = finding("missing", path, "is a link that leads nowhere", (path,), cause="broken-link")
        else:
            failure = finding("missing", path, "is absent, so nothing vouches for the files here", (path,))
    except OSError as error:
        failure = unreadable(path, error, (path,))
    return Source(path, root, tree, path, b"", Listing(name), failure)
