"""Load the files of a package, one at a time or as a private copy, each verified as it is read."""

import io
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Self, Unpack

from kernelsum.core import paths
from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Claim
from kernelsum.errors import IntegrityError, TargetError, UsageError
from kernelsum.formats import record
from kernelsum.hashing.engine import Measurements
from kernelsum.hashing.schedule import Plan
from kernelsum.settings import StrPath, TrustOptions, as_string, validate_options
from kernelsum.targets import classify
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import FileStatus, Node, SeekableTree, Tree
from kernelsum.verification import compare, pipeline
from kernelsum.verification.catalog import build_catalog

if TYPE_CHECKING:
    from pathlib import Path

    from kernelsum.verification.private_copy import TemporaryCopy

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
    targets = classify.classify(context.open_folder, location, context)
    targets = [target for target in targets if target.outermost]
    if not targets:
        raise TargetError(f"{location} holds no manifest of its own; open one package inside it")
    if len(targets) > 1:
        raise UsageError(f"{location} holds an environment beside other packages; open one of them")
    target = targets[0]
    try:
        return Package(target, context)
    except BaseException:
        target.tree.close()
        raise


class Package:
    """A package that `open_package` has opened.

    Every read is verified afresh, and any number of threads may read at once.
    """

    def __init__(self, target: Target, context: Context) -> None:
        self._label = target.label
        self._tree = target.tree
        self._engine = context.engine
        self._is_installed = target.runtime is not None
        # `verify` excuses a list of wheels because it checks each against a lock. Nothing here does that.
        outermost = [placed._replace(is_advisory=False) for placed in target.outermost]
        claimed = build_catalog(target._replace(outermost=outermost), context.policy)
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
        self._manifests = claimed.manifests
        self._manifest_contents = claimed.contents
        self._can_enter_cached = cache(self._can_enter)
        self._temporary_copies: list[TemporaryCopy] = []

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
        problem = self._judge(path, measured)
        if problem:
            raise self._integrity_error([problem])
        return data

    def extract(self, folder: StrPath | None = None) -> Path:
        """Copy the listed files and the manifests into a new private folder, and return its path.

        Each file is hashed as it is written, so the copy holds verified bytes that no other user can swap.
        Execute bits are kept, and no other permission is. A failure leaves nothing.

        Args:
            folder: Where to make the copy. It must not exist. Without it, the copy is temporary, and goes
                when the package is closed.

        Raises:
            IntegrityError: `verify` would not verify one of the listed files.
            KernelsumError: The copy cannot be written.

        Example:
            kernel = kernels.get_local_kernel(package.extract())
        """
        from pathlib import Path

        from kernelsum.verification.private_copy import (
            PrivateFiles,
            TemporaryCopy,
            copy_files,
            private_folder,
        )

        destination = None if folder is None else as_string(folder)
        # The manifests are not read again, so the copy has the very bytes that were authenticated.
        manifests = {path: data for path, data in self._manifest_contents.items() if not paths.escapes(path)}
        listed = self._algorithms_by_path
        plan = {path: algorithms for path, algorithms in listed.items() if self._belongs_in_copy(path)}
        statuses = self._find_files(plan, manifests)
        with private_folder(destination) as copy:
            measured = copy_files(self._tree, PrivateFiles(copy, statuses), plan, manifests, self._engine)
            self._require_intact(self._suspects(plan, measured))
        if destination is not None:
            return Path(destination)
        self._temporary_copies.append(TemporaryCopy(copy))
        return Path(copy)

    def close(self) -> None:
        """Remove the temporary copies that `extract` made, and release an archive's file."""
        while self._temporary_copies:
            self._temporary_copies.pop().remove()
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

    def _judge(self, path: str, measured: Hashed | OSError | None) -> Finding | None:
        """Return what is wrong with the bytes that were read for a path, or None if they are verified."""
        problems = compare.judge_read(path, self._claims_by_path.get(path, ()), measured)
        if problems:
            return problems[0]
        if path in self._omitted:
            return compare.report_omission(path, self._omitted[path])
        return None

    def _require_intact(self, measured: Mapping[str, Hashed | OSError]) -> None:
        """Raise IntegrityError, with a finding for each path that is not verified."""
        problems = []
        for path in sorted(measured):
            problem = self._judge(path, measured[path])
            if problem:
                problems.append(problem)
        if problems:
            raise self._integrity_error(problems)

    def _suspects(self, plan: Plan, measured: Measurements) -> dict[str, Hashed | OSError]:
        """Return what was measured for each file of a plan that is not plainly intact."""
        suspects: dict[str, Hashed | OSError] = dict(measured.errors)
        for path in (*compare.find_suspects(self._manifests, measured.hashed), *self._omitted):
            if path in plan and path not in suspects:
                suspects[path] = measured.hashed[path]
        return suspects

    def _belongs_in_copy(self, path: str) -> bool:
        """Tell whether a copy must hold a listed path, so that `extract` fails unless it is verified."""
        # An installer lists scripts outside site-packages, which would land outside the copy.
        if paths.escapes(path):
            return False
        # In a folder, Python rewrites and drops caches. It will make new ones in the copy.
        if not self._tree.container and paths.match_cache(path):
            return False
        if self._algorithms_by_path[path]:
            return True
        return not (self._is_installed or record.needs_no_digest(path))

    def _find_files(
        self, listed_paths: Collection[str], manifests: Mapping[str, bytes]
    ) -> dict[str, FileStatus]:
        """Return the status of each file to copy. Raise IntegrityError for what shows without reading any."""
        if self._errors_by_path:
            raise self._integrity_error(list(self._errors_by_path.values()))
        reachable_paths = [path for path in listed_paths if self._can_reach(path)]
        files = dict(self._tree.status(reachable_paths))
        for path, data in manifests.items():
            files[path] = FileStatus(len(data))

        faults: dict[str, Hashed | OSError] = {}
        for path in listed_paths:
            status = files.get(path)
            if status is None:
                faults[path] = self._why_no_file(path)
            elif _listed_size(self._claims_by_path[path]) not in (None, status.size):
                faults[path] = Hashed(status.size, {})
        self._require_intact(faults)
        return files

    def _why_no_file(self, path: str) -> OSError:
        """Return the error for a listed path that does not lead to a regular file."""
        node = self._tree.node(path)
        if node in (None, Node.BROKEN_LINK) or not self._can_reach(path):
            return FileNotFoundError()
        return OSError("it is not a regular file")

    def _read_and_hash(self, path: str, claims: Sequence[Claim]) -> tuple[bytes, Hashed | OSError]:
        """Return a file's bytes, with their size and digests or the error that reading them gave."""
        if not self._can_reach(path):
            return b"", FileNotFoundError()

        data = self._read_if_small(path)
        if data is None:
            limit = _listed_size(claims)
            if limit is None:
                limit = _UNLIMITED_BYTES
            else:
                # A file of the wrong size is not read at all, since it could be huge.
                status = self._tree.status([path]).get(path)
                if status and status.size != limit:
                    return b"", Hashed(status.size, {})
            try:
                data = _read_whole(self._tree, path, limit)
            except OSError as error:
                return b"", error.with_traceback(None)
        return data, hash_chunks((data,), self._algorithms_by_path[path])

    def _read_if_small(self, path: str) -> bytes | None:
        """Return a small file's bytes, with the fewest requests. None leaves a path to the slower way."""
        if not isinstance(self._tree, SeekableTree):
            return None
        try:
            return self._tree.read_small(path)
        except OSError:
            return None

    def _can_reach(self, path: str) -> bool:
        return "/" not in path or self._can_enter_cached(paths.parent(path))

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


def _read_whole(tree: Tree, path: str, limit: int) -> bytes:
    """Read a file, and stop once there are more than `limit` bytes, as when it has grown. Raises OSError.

    `bytes.join` would hold the file twice. A BytesIO grows in place, and hands over its own buffer.
    """
    buffer = io.BytesIO()
    for _, chunks in tree.stream([path]):
        for chunk in chunks:
            buffer.write(chunk)
            if buffer.tell() > limit:
                break
    return buffer.getvalue()


def _concerns_whole_package(error: Finding) -> bool:
    """Tell whether an error means that no file of the package can be trusted."""
    return error.kind in ("malformed", "untrusted") or error.path == "."


def _listed_size(claims: Sequence[Claim]) -> int | None:
    """Return the first size that a manifest gives for a file."""
    for claim in claims:
        if claim.entry.size is not None:
            return claim.entry.size
    return None
