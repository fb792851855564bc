"""Load single files of a package, each verified as it is read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from kernelsum.core import paths
from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Claim
from kernelsum.errors import IntegrityError, TargetError, UsageError
from kernelsum.settings import StrPath, TrustOptions, as_string, validate_options
from kernelsum.targets import classify
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node
from kernelsum.trees.folder import FolderTree
from kernelsum.trust.policy import Policy
from kernelsum.verification import compare, pipeline
from kernelsum.verification.catalog import build_catalog

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# How much to read of a file whose manifest gives no size.
_UNLIMITED_BYTES = 1 << 62


def open_package(path: StrPath, **options: Unpack[TrustOptions]) -> Package:
    """Authenticate and parse the manifests of a package, and read none of its payload.

    Args:
        path: A folder, an archive or a manifest file.
        **options: The trust options of `verify`, such as `pin` and `key`.

    Raises:
        IntegrityError: A manifest is untrusted or malformed, or the archive is not sound as a whole.
        KernelsumError: The path cannot be opened, or an option is wrong.

    Example:
        with kernelsum.open_package("cubins", pin=PIN) as package:
            cubin = package.read_bytes("gemm.cubin")
    """
    location = as_string(path)
    settings = validate_options([location], options, TrustOptions)
    context = pipeline.make_context(settings)
    targets = [target for target in classify.classify(FolderTree, location, context) if target.outermost]
    if not targets:
        raise TargetError(f"{location} holds no manifest of its own; open one package inside it")
    if len(targets) > 1:
        raise UsageError(f"{location} holds an environment beside other packages; open one of them")
    target = targets[0]
    try:
        return Package(target, context.policy)
    except BaseException:
        target.tree.close()
        raise


class Package:
    """A package that `open_package` has opened.

    Every read is verified afresh, and any number of threads may read at once.
    """

    def __init__(self, target: Target, policy: Policy) -> None:
        self._label = target.label
        self._tree = target.tree
        claimed = build_catalog(target, policy)
        findings = [*claimed.findings, *target.notes]
        # An archive's faults are known once it is open. A folder's are met as each file is read.
        if target.tree.container:
            findings += target.scope.inventory(claimed.listed.keys()).faults
        errors = [finding for finding in findings if finding.severity == "error"]
        fatal_errors = [error for error in errors if _concerns_whole_package(error)]
        if fatal_errors:
            raise self._integrity_error(fatal_errors)

        self._errors_by_path = {error.path: error for error in errors}
        self._algorithms_by_path = claimed.listed
        self._claims_by_path = compare.claims_on(claimed.manifests)
        # Files that one manifest lists, but that another, which must list everything, leaves out.
        self._omitted = claimed.must_also_list
        self._can_enter_cached = cache(self._can_enter)

    def names(self) -> list[str]:
        """Return the paths that are listed with a digest, sorted. Only reading shows if a file is intact."""
        return sorted(path for path, algorithms in self._algorithms_by_path.items() if algorithms)

    def __contains__(self, name: StrPath) -> bool:
        return bool(self._algorithms_by_path.get(self._listed_path(name)))

    def read_bytes(self, name: StrPath) -> bytes:
        """Read and verify one file. The bytes that are returned are the very bytes that were hashed.

        Args:
            name: The file's path in the package, as `names` gives it.

        Raises:
            IntegrityError: `verify` would not verify this file.

        Example:
            cubin = package.read_bytes("gemm.cubin")
        """
        path = self._listed_path(name)
        if path in self._errors_by_path:
            raise self._integrity_error([self._errors_by_path[path]])

        claims = self._claims_by_path.get(path, ())
        data = b""
        measured = None
        if claims:
            data, measured = self._read_and_hash(path, claims)
        problems = compare.judge_read(path, claims, measured)
        if problems:
            raise self._integrity_error(problems[:1])
        if path in self._omitted:
            raise self._integrity_error([compare.report_omission(path, self._omitted[path])])
        return data

    def close(self) -> None:
        """Release an archive's file. A folder holds nothing open."""
        self._tree.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _listed_path(self, name: StrPath) -> str:
        """Return a name as it stands if a manifest lists it so, and otherwise in its normal form."""
        if isinstance(name, str) and name in self._claims_by_path:
            return name
        return paths.normalise_name(as_string(name))

    def _read_and_hash(self, path: str, claims: Sequence[Claim]) -> tuple[bytes, Hashed | OSError]:
        """Return a file's bytes, with their size and digests or the error that reading them gave."""
        if "/" in path and not self._can_enter_cached(paths.parent(path)):
            return b"", FileNotFoundError()

        limit = _UNLIMITED_BYTES
        listed_size = _listed_size(claims)
        if listed_size is not None:
            # A file of the wrong size is not read at all, since it could be huge.
            status = self._tree.status([path]).get(path)
            if status and status.size != listed_size:
                return b"", Hashed(status.size, {})
            # One more byte shows a file that has grown since.
            limit = listed_size + 1

        contents = dict(self._tree.read([path], limit))
        data = contents[path]
        if isinstance(data, OSError):
            return b"", data
        return data, hash_chunks((data,), self._algorithms_by_path[path])

    def _can_enter(self, folder: str) -> bool:
        """Tell whether a listing of the tree would follow every link on the way to a folder.

        `verify` never follows a link that leads to an ancestor, so no file may be read through one.
        """
        nodes_on_the_way = self._tree.look([folder, *paths.ancestors(folder)])
        links = [path for path, node in nodes_on_the_way.items() if node is Node.FOLDER_LINK and path]
        if not links:
            return True
        listed = self._tree.list(links, deep=False).nodes
        return all(listed[link] is Node.FOLDER for link in links)

    def _integrity_error(self, findings: Sequence[Finding]) -> IntegrityError:
        # pydantic takes a while to import, and a loader that meets no fault never needs it.
        from kernelsum import model

        located = [pipeline.prepare_for_report(self._tree, finding) for finding in findings]
        return model.integrity_error(located, self._label)


def _concerns_whole_package(error: Finding) -> bool:
    """Tell whether an error means that no file of the package can be trusted."""
    return error.kind in ("malformed", "untrusted") or error.path == "."


def _listed_size(claims: Sequence[Claim]) -> int | None:
    """Return the first size that a manifest gives for a file."""
    for claim in claims:
        if claim.entry.size is not None:
            return claim.entry.size
    return None
