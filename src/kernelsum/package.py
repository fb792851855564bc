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
from kernelsum.verification.catalog import catalog

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_NO_LIMIT = 1 << 62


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
    context = pipeline.context_of(validate_options([location], options, TrustOptions))
    targets = [target for target in classify.classify(FolderTree, location, context) if target.outermost]
    if not targets:
        raise TargetError(f"{location} holds no manifest of its own; open one package inside it")
    if len(targets) > 1:
        raise UsageError(f"{location} holds an environment beside other packages; open one of them")
    try:
        return Package(targets[0], context.policy)
    except BaseException:
        targets[0].tree.close()
        raise


class Package:
    """Made by `open_package`. It keeps no verdict, and any number of threads may read from it."""

    def __init__(self, target: Target, policy: Policy) -> None:
        self._label, self._tree = target.label, target.tree
        claimed = catalog(target, policy)
        # An archive's faults are known once it is open. A folder's are met as each file is read.
        faults = target.scope.inventory(claimed.listed.keys()).faults if target.tree.container else ()
        notes = target.notes
        errors = [item for item in (*claimed.findings, *notes, *faults) if item.severity == "error"]
        if refusals := [
            item for item in errors if item.kind in ("malformed", "untrusted") or item.path == "."
        ]:
            raise self._failure(refusals)
        self._refused = {item.path: item for item in errors}
        self._algorithms, self._omitted = claimed.listed, claimed.must_also_list
        self._claims = compare.claims_on(claimed.manifests)
        self._is_entered = cache(self._can_enter)

    def names(self) -> list[str]:
        """The paths that are listed with a digest, sorted. Whether each is intact shows when it is read."""
        return sorted(path for path, algorithms in self._algorithms.items() if algorithms)

    def __contains__(self, name: StrPath) -> bool:
        return bool(self._algorithms.get(self._path(name)))

    def read_bytes(self, name: StrPath) -> bytes:
        """The very bytes that were hashed and found to match.

        Args:
            name: The file's path in the package, as `names` gives it.

        Raises:
            IntegrityError: `verify` would not verify this file.

        Example:
            cubin = package.read_bytes("gemm.cubin")
        """
        path = self._path(name)
        if path in self._refused:
            raise self._failure([self._refused[path]])
        claims = self._claims.get(path, ())
        data, found = self._read(path, claims) if claims else (b"", None)
        if problems := compare.judge_read(path, claims, found):
            raise self._failure(problems[:1])
        if path in self._omitted:
            raise self._failure([compare.omitted(path, self._omitted[path])])
        return data

    def _path(self, name: StrPath) -> str:
        if isinstance(name, str) and name in self._claims:
            return name
        return paths.as_asked(as_string(name))

    def _read(self, path: str, claims: Sequence[Claim]) -> tuple[bytes, Hashed | OSError]:
        size = next((claim.entry.size for claim in claims if claim.entry.size is not None), None)
        if "/" in path and not self._is_entered(paths.parent(path)):
            return b"", FileNotFoundError()
        if size is not None and (status := self._tree.status([path]).get(path)) and status.size != size:
            return b"", Hashed(status.size, {})
        ((_, data),) = self._tree.read([path], _NO_LIMIT if size is None else size + 1)
        return (
            (b"", data) if isinstance(data, OSError) else (data, hash_chunks((data,), self._algorithms[path]))
        )

    def _can_enter(self, folder: str) -> bool:
        """A listing never enters a link that leads to an ancestor, so nothing is read through one."""
        above = self._tree.look([folder, *paths.ancestors(folder)])
        links = [path for path, node in above.items() if node is Node.FOLDER_LINK and path]
        entered = self._tree.list(links, deep=False).nodes if links else {}
        return all(entered[link] is Node.FOLDER for link in links)

    def _failure(self, findings: Sequence[Finding]) -> IntegrityError:
        # pydantic takes a while to import, and a loader that meets no fault never needs it.
        from kernelsum import model

        return model.failure([pipeline.located(self._tree, f) for f in findings], self._label)

    def close(self) -> None:
        """Release an archive's file. A folder holds nothing open."""
        self._tree.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
