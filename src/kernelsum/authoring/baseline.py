"""Baselines for the authoring commands: `create --output` saves one, and `diff` compares two."""

import os
from collections.abc import Mapping, Set

from kernelsum.authoring.writing import Written
from kernelsum.core import digests, paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Baseline, Format
from kernelsum.core.report import Report
from kernelsum.errors import IntegrityError, UsageError
from kernelsum.formats import record
from kernelsum.formats.baseline import ALGORITHM
from kernelsum.formats.text import encode_text
from kernelsum.settings import Settings
from kernelsum.system.threads import Progress
from kernelsum.targets.target import EXEMPT, UNLISTED, PathStatus, Scope, Target
from kernelsum.trees.base import Node
from kernelsum.verification import pipeline

_TOOL_CACHE = PathStatus("unlisted", "is a tool's cache, which cannot be checked and is safe to delete")


def create_baseline(
    folder: str, output: str, format_name: Format | None, algorithm: str | None, progress: Progress | None
) -> Written:
    """Check an environment against its records, and write its baseline to the output file.

    Raise IntegrityError if the check finds anything but files that no record has a digest for.
    """
    if format_name not in (None, "checksums"):
        raise UsageError("a baseline is a checksums file; leave out --as")
    if algorithm and digests.normalise_algorithm(algorithm) != ALGORITHM:
        raise UsageError(f"a baseline holds {ALGORITHM} digests; leave out --algorithm")
    settings = Settings(env=folder, save_baseline=output, progress=progress)
    is_new = not os.path.isfile(output) or os.path.getsize(output) == 0
    run = pipeline.run(settings, adapt=_accepting_only_undigested_files)
    saved = run.baseline
    if saved is None:
        raise _damaged(folder, run.report)
    return Written(
        location=output,
        data=saved.data,
        is_new=is_new,
        is_saved=not saved.was_up_to_date,
        files=saved.files,
        added=(),
        removed=(),
        changed=(),
        stale_signatures=saved.stale_signatures,
        unrecorded=saved.unrecorded,
        pin=saved.pin,
    )


def _accepting_only_undigested_files(target: Target) -> Target:
    """Return a target in which a file may lack a digest, and all else that cannot be checked is an error.

    A node trusts all that a baseline lists, and `create` has no waivers with which to accept a doubt.
    """
    rows: set[str] = set()
    for placed in target.outermost:
        rows.update(entry.path for entry in placed.files if entry.algorithm is None)
    scope = target.scope.with_first_rule(_UndigestedFilesOnly(target.scope, rows))
    return target._replace(scope=scope, notes=[_as_error_if_unchecked(note) for note in target.notes])


class _UndigestedFilesOnly:
    """The rule that accepts the rows without a digest, and refuses a path that a scope has doubts about."""

    def __init__(self, scope: Scope, rows: Set[str]) -> None:
        self._scope = scope
        self._rows = rows

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        statuses = self._scope.statuses(nodes)
        for path, status in statuses.items():
            if path in self._rows:
                if status == UNLISTED and nodes[path] is Node.FILE and not record.needs_no_digest(path):
                    statuses[path] = EXEMPT
            elif status.fails_if_anchored and paths.tool_of_cache(path):
                statuses[path] = _TOOL_CACHE
            elif status.kind == "uncovered" and status.fails_if_anchored and not status.only_lacks_a_digest:
                statuses[path] = PathStatus("unlisted", status.message)
        return statuses


def _as_error_if_unchecked(note: Finding) -> Finding:
    """Turn a warning that something cannot be checked into an error. A shadow lies outside the baseline."""
    if note.kind_if_anchored is None or note.allowed_reason or note.cause == "shadowed":
        return note
    return Finding(note.kind_if_anchored, note.path, note.message, note.manifests, cause=note.cause)


def _damaged(folder: str, report: Report) -> IntegrityError:
    """Return the error that names the first fault of an environment."""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    first = errors[0]
    fault = first.message if first.path == "." else f"{first.path} {first.message}"
    if len(errors) > 1:
        fault += f" (and {len(errors) - 1:,} more)"
    return IntegrityError(
        f"no baseline was written, because {folder} fails its check: {fault}. `kernelsum verify` shows "
        "all that it finds, and can save a baseline with what you accept",
        errors,
    )


def comparable_files(baseline: Baseline) -> dict[str, dict[str, bytes]]:
    """Return what a baseline says of each path, in the form in which `diff` compares digests.

    A link's text and an execute bit count as digests of their own. Caches are left out unless they were
    waived, since two honest ones differ in the time that they record.
    """
    files = {}
    for path, digest in baseline.digests.items():
        if paths.match_cache(path) is None or path in baseline.waived_caches:
            mode = b"executable" if path in baseline.executables else b"plain"
            files[path] = {ALGORITHM: digest, "mode": mode, "link": b""}
    for path, link_text in baseline.links.items():
        text = encode_text(link_text)
        files.setdefault(path, {ALGORITHM: digests.compute(ALGORITHM, text)})["link"] = text
    # The digest of nothing keeps `diff` from taking one of these for another that has moved.
    no_content = digests.compute(ALGORITHM, b"")
    for path in baseline.empty_folders:
        files[f"{path}/"] = {ALGORITHM: no_content}
    for path in baseline.special_files:
        files[path] = {ALGORITHM: no_content, "mode": b"special"}
    return files
