"""Write a folder's manifest or an environment's baseline, or refresh the manifests of a folder or a wheel.

This module finds what is to be listed, and saves the result. `drafts` divides the files between the
manifests, and `writing` hashes them and works out the bytes of each manifest.
"""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from kernelsum import formats
from kernelsum.authoring.drafts import Draft, assign_files, choose_manifests, draft_wheel, new_draft
from kernelsum.authoring.writing import Prepared, Written, prepare_manifests, require_only, save_manifests
from kernelsum.core import paths
from kernelsum.core.manifest import Format
from kernelsum.errors import KernelsumError, TargetError, UsageError
from kernelsum.formats.kernel_builder import FULL_COMMIT
from kernelsum.settings import Settings
from kernelsum.system.files import is_temporary_file, lock_folder, remove_temporary_files
from kernelsum.system.threads import Progress
from kernelsum.targets import archive, named
from kernelsum.targets.discovery import FolderContents, find_contents
from kernelsum.targets.environments import part
from kernelsum.targets.environments.site import Installation
from kernelsum.targets.exemptions import SKIPPED_FOLDERS
from kernelsum.targets.target import Context
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.folder import FolderTree, real_file_path
from kernelsum.verification import pipeline


class CreateOptions(NamedTuple):
    """The arguments of `kernelsum create`."""

    # A folder or a wheel.
    folder: str
    format: Format | None = None
    algorithm: str | None = None
    update: bool = False
    output: str | None = None
    dry_run: bool = False
    only: Sequence[str] = ()
    commit: str | None = None


def create(options: CreateOptions, progress: Progress | None = None) -> list[Written]:
    """Write the manifests that the options ask for, and describe them, innermost first."""
    _check_options(options)
    context = pipeline.make_context(Settings(progress=progress))
    if archive.is_wheel(options.folder) and os.path.isfile(options.folder):
        with lock_folder(os.path.dirname(options.folder) or "."):
            return _update_wheel(options, context)
    if not os.path.isdir(options.folder):
        raise TargetError(
            f"{options.folder} is not a folder or a wheel; name the folder that the manifest is to describe"
        )
    with lock_folder(options.folder):
        tree = context.open_folder(options.folder)
        if options.output is None:
            return _create_in_place(tree, options, context)
        _require_replaceable(options.output, options.update)
        if Installation(tree).exists:
            from kernelsum.authoring.baseline import create_baseline

            if options.dry_run or options.commit:
                raise UsageError("a baseline takes neither --dry-run nor --commit; leave them out")
            return [
                create_baseline(options.folder, options.output, options.format, options.algorithm, progress)
            ]
        draft = new_draft(tree, options.format or "checksums", options.output)
        return _create_elsewhere(tree, draft, options, context)


def _check_options(options: CreateOptions) -> None:
    """Refuse the options that are wrong whatever the folder holds."""
    if options.format:
        # This raises for a format that kernelsum cannot write.
        formats.writer(options.format)
    if options.only and (not options.update or options.output is not None):
        raise UsageError("--only limits an update in place; give it with --update, and without --output")
    if options.commit is not None and not re.fullmatch(FULL_COMMIT, options.commit.strip()):
        raise UsageError(f"--commit takes a full commit hash, not {options.commit!r}; try `git rev-parse`")


def _create_in_place(tree: Tree, options: CreateOptions, context: Context) -> list[Written]:
    """Write or refresh the manifests inside a folder."""
    contents = find_contents(tree)
    _refuse_installation(tree, contents, options, context)
    drafts = choose_manifests(tree, contents, options.format, options.update)
    # A variant may be a link to a folder, which the search follows only once it holds metadata.
    folders = [*contents.entered, *(draft.placed.root for draft in drafts)]
    drafts = assign_files(tree, drafts, _list_files(tree, folders, drafts))
    manifests = _prepare(tree, drafts, options, context)
    if not options.dry_run:
        remove_temporary_files(tree.location, contents.inventory.nodes)
        save_manifests(manifests)
    return [manifest.written for manifest in manifests]


def _create_elsewhere(tree: Tree, draft: Draft, options: CreateOptions, context: Context) -> list[Written]:
    """Write one manifest of a whole folder to the output file."""
    files = _list_files(tree, [""], []) - _output_files(tree, draft)
    manifests = _prepare(tree, assign_files(tree, [draft], files), options, context)
    if not options.dry_run:
        save_manifests(manifests)
    return [manifest.written for manifest in manifests]


def _update_wheel(options: CreateOptions, context: Context) -> list[Written]:
    """Refresh the manifests inside a wheel, and replace the wheel if any of them changes."""
    # The zip reader is slow to import, and a folder does not need it.
    from kernelsum.authoring.wheels import Wheel

    if options.output is not None or options.format not in (None, "record"):
        raise UsageError(
            f"{options.folder} is a wheel, which is only updated in place; leave out --as and --output, "
            "or convert its RECORD with `kernelsum show --as`"
        )
    if not options.update:
        raise UsageError(f"{options.folder} is a wheel; refresh its manifests with --update")
    wheel = Wheel(options.folder, context.engine)
    with closing(wheel.tree) as tree:
        wheel.require_sound_directory()
        drafts = draft_wheel(tree, wheel.members, wheel.record)
        manifests = _prepare(tree, drafts, options, context)
        # RECORD comes last. It lists every other manifest, so it changes whenever any of them does.
        wheel.require_sound_members(already_read=drafts[-1].files)
        *nested, outermost = [manifest.written for manifest in manifests]
        if outermost.is_saved:
            outermost = outermost.with_stale_signatures(wheel.signatures())
            if not options.dry_run:
                contents = {draft.placed.label: new.data for draft, new in manifests if new.is_saved}
                wheel.save(contents, drafts[-1].deleted)
    return [*nested, outermost]


def _prepare(tree: Tree, drafts: Sequence[Draft], options: CreateOptions, context: Context) -> list[Prepared]:
    """Work out the manifests without writing any, and refuse those that the options do not allow."""
    commit = None
    if options.commit:
        commit = options.commit.strip().lower()
        if not any(draft.placed.manifest.format == "kernel-builder" for draft in drafts):
            raise UsageError(
                "only kernel metadata can name a commit; leave out --commit, or add --as kernel-builder"
            )
    manifests = prepare_manifests(tree, drafts, options.algorithm, commit, context.engine)
    if options.only:
        require_only(manifests, options.only)
    return manifests


def _refuse_installation(
    tree: Tree, contents: FolderContents, options: CreateOptions, context: Context
) -> None:
    """Refuse to write where an installer keeps the records.

    A folder may hold an installation further down, as a repository holds its `.venv`. An update leaves that
    alone, and is refused if there is nothing else that it could mean.
    """
    is_installation = "" in contents.installations
    has_package = any(not contents.installations_around(placed.label) for placed in contents.packages)
    has_other_work = has_package or options.format is not None
    means_the_records = options.update and bool(contents.installations) and not has_other_work
    if is_installation or means_the_records or part.installed_part_targets(tree.location, tree, "", context):
        raise UsageError(
            f"{tree.location} holds an installation or lies in one, and its records are its installer's; "
            "reinstall what is damaged, or write a baseline of the environment with --output"
        )


def _require_replaceable(output: str, update: bool) -> None:
    """Refuse an output file that exists, unless it is empty or is a checksums file to be updated."""
    if not output:
        raise UsageError("--output is empty; give a value or leave the option out")
    if not os.path.basename(output):
        raise UsageError(f"--output takes a file, and {output} names a folder; add the file's name")
    if not os.path.lexists(output):
        return
    if os.path.isfile(output) and os.path.getsize(output) == 0:
        return
    if not _is_checksums_file(output):
        raise UsageError(f"{output} exists; it is no checksums file, so move it away")
    if not update:
        raise UsageError(f"{output} exists; replace it with --update")


def _is_checksums_file(location: str) -> bool:
    try:
        named_path = named.look_up(FolderTree, location)
        if named_path.is_folder or named_path.is_archive:
            return False
        return named.read(named_path).manifest.format == "checksums"
    except KernelsumError:
        return False


def _list_files(tree: Tree, folders: Sequence[str], drafts: Sequence[Draft]) -> set[str]:
    """Return every path below the folders that a manifest could list.

    Bookkeeping folders are skipped, apart from the files in them that a draft lists already.
    """
    already_listed: set[str] = set()
    for draft in drafts:
        already_listed.update(entry.path for entry in draft.placed.files)
    inventory = tree.list(folders, deep=True, also=already_listed, skip=SKIPPED_FOLDERS)
    if inventory.faults:
        fault = inventory.faults[0]
        raise TargetError(f"{os.path.join(tree.location, fault.path)} {fault.message}")
    # In a worktree or a submodule, .git is a file.
    return {
        path
        for path, node in inventory.nodes.items()
        if node is not Node.FOLDER and path != ".git" and not is_temporary_file(path)
    }


def _output_files(tree: Tree, draft: Draft) -> set[str]:
    """Return the paths of the output file and its signatures. If they lie in the tree, none is listed."""
    path = paths.path_from(tree.real(""), real_file_path(draft.placed.label))
    signatures = {path + suffix for suffix in draft.placed.manifest.rules.signature_suffixes}
    return {path, *signatures}
