"""Which manifests `create` writes, and which files each of them lists."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelsum import formats
from kernelsum.authoring.convert import require_whole
from kernelsum.core import paths, pycache
from kernelsum.core.manifest import Format
from kernelsum.errors import ManifestError, TargetError, UsageError
from kernelsum.formats import checksums, kernel_builder, record
from kernelsum.formats.listing import Listing
from kernelsum.targets import discovery
from kernelsum.targets.source import Source, read_source
from kernelsum.trees.base import Node
from kernelsum.trees.folder import FolderTree
from kernelsum.verification import coverage

_BACKENDS = {
    "cuda": r"cu(?:da|\d+)",
    "rocm": r"rocm\d*",
    "metal": "metal",
    "xpu": r"xpu\d*",
    "webgpu": "webgpu",
}


@dataclass(eq=False)
class Draft:
    source: Source
    is_new: bool = False
    # The paths, in the tree, that it is to list.
    files: set[str] = field(default_factory=set)

    @property
    def lists_everything(self) -> bool:
        return self.source.listing.format != "checksums"


def usual_format(tree: FolderTree) -> Format:
    """The format that a folder's content asks for."""
    if discovery.kernel_at(tree, ""):
        return "kernel-builder"
    return "record" if _dist_infos(tree) else "checksums"


def new(tree: FolderTree, name: Format) -> Draft:
    data = b""
    if name == "record":
        infos = _dist_infos(tree)
        if len(infos) != 1:
            raise UsageError(
                f"a RECORD goes in the one *.dist-info folder, and {tree.location} has {len(infos)}"
            )
        path = paths.join(infos[0], record.FILE_NAME)
    elif name == "kernel-builder":
        path, data = (
            kernel_builder.FILE_NAME,
            _bare_metadata(os.path.basename(os.path.abspath(tree.location))),
        )
    else:
        path = checksums.FILE_NAME
    return Draft(Source(path, "", tree, path, data, Listing(name)), is_new=True)


def _dist_infos(tree: FolderTree) -> list[str]:
    names = discovery.children(tree, "")
    return [name for name in names if name.endswith(record.FOLDER_SUFFIX) and tree.nodes[name] is Node.FOLDER]


def _bare_metadata(folder: str) -> bytes:
    """The keys without which the `kernels` loader refuses metadata, filled from the folder's name."""
    words = re.findall(r"[a-z0-9]+", folder.lower())
    name = "-".join(words if re.fullmatch(r"[a-z].+", "".join(words)) else ["kernel", *words])
    backend = next(
        (b for b, pattern in _BACKENDS.items() if any(re.fullmatch(pattern, w) for w in words)), "cpu"
    )
    head = {"name": name, "id": f"_{name.replace('-', '_')}", "version": 1, "license": "NOASSERTION"}
    return json.dumps({**head, "python-depends": [], "backend": {"type": backend}}).encode()


def existing(tree: FolderTree, outermost: Sequence[Source]) -> list[Draft]:
    """The outermost manifests, and the nested ones that parse."""
    sources = {source.path: source for source in outermost}
    for path, name, root in formats.find(list(tree.nodes)):
        if path not in sources and name != "record" and tree.nodes[path] is Node.FILE:
            source = read_source(tree, path, name, root)
            if source and source.listing.entries:
                sources[path] = source
    for source in sources.values():
        require_whole(source, os.path.join(tree.location, source.path))
        source.place_under_root()
        if source.unsafe:
            raise ManifestError(
                f"{source.path} lists {source.unsafe[0]}, outside its folder; remove that entry"
            )
    return [Draft(source) for source in sources.values()]


def assign(tree: FolderTree, drafts: list[Draft]) -> None:
    """Fill in `files`, and put the drafts in the order in which they must be written: innermost first."""
    listed = {claim.path for draft in drafts for claim in draft.source.claims}
    tree.reach(listed - tree.nodes.keys())
    drafts.sort(key=lambda draft: _depth_first(draft, drafts))
    present = {path for path, node in tree.nodes.items() if node is not Node.FOLDER and path != ".git"}
    present.update(draft.source.path for draft in drafts)
    unlisted = present - listed
    for index, draft in enumerate(drafts):
        root = draft.source.root
        # A manifest can list only those that are finished before it.
        later = {path for other in drafts[index:] for path in other.source.own_files()}
        equals = [
            d for d in drafts if d.source.root == root and not (d.lists_everything or draft.lists_everything)
        ]
        later_or_equal = later.union(*(other.source.own_files() for other in equals))
        kept = ({claim.path for claim in draft.source.claims} & present) - later
        # A checksums file may leave files to another manifest, so it takes only those that have none.
        offered = present if draft.lists_everything or draft.is_new else unlisted
        gained = {p for p in offered - later_or_equal if paths.is_under(p, root) and not pycache.match(p)}
        if not draft.lists_everything:
            gained = {p for p in gained if not coverage.is_exempt(tree, p, present, later_or_equal)}
        draft.files = kept | gained
        if not equals or draft is equals[-1]:
            unlisted -= gained
    _require_regular_files(tree, drafts)


def _depth_first(draft: Draft, drafts: Sequence[Draft]) -> tuple[int, int, int, str]:
    source = draft.source
    others = {other.source.path for other in drafts}
    lists_equals = sum(claim.path in others for claim in source.claims)
    return -len(source.root), -formats.SEARCHED.index(source.listing.format), lists_equals, source.path


def _require_regular_files(tree: FolderTree, drafts: Sequence[Draft]) -> None:
    for fault in tree.faults:
        raise TargetError(f"{os.path.join(tree.location, fault.path)} {fault.message}")
    for path in sorted(
        path for draft in drafts for path in draft.files if tree.nodes.get(path, Node.FILE) is not Node.FILE
    ):
        raise TargetError(
            f"{os.path.join(tree.location, path)} {tree.nodes[path].not_a_file()}; replace or remove it"
        )
