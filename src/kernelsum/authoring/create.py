"""Write a folder's manifest or an environment's baseline, or refresh the manifests that a folder has.

This module finds what is to be listed. `drafts` divides that between the manifests, and `writing` hashes
the files and writes the result.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from kernelsum import formats
from kernelsum.authoring.drafts import Draft, assign_files, choose_manifests, new_draft
from kernelsum.authoring.writing import Written, write_manifests
from kernelsum.core import paths
from kernelsum.core.manifest import Format
from kernelsum.errors import KernelsumError, TargetError, UsageError
from kernelsum.settings import Settings
from kernelsum.system.files import is_temporary_file, lock_folder
from kernelsum.system.threads import Progress
from kernelsum.targets import named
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

    folder: str
    format: Format | None = None
    algorithm: str | None = None
    update: bool = False
    output: str | None = None


def create(options: CreateOptions, progress: Progress | None = None) -> list[Written]:
    """Write the manifests that the options ask for, and describe them, innermost first."""
    if not os.path.isdir(options.folder):
        raise TargetError(
            f"{options.folder} is not a folder; name the folder that the manifest is to describe"
        )
    if options.format:
        # This raises for a format that kernelsum cannot write.
        formats.writer(options.format)
    context = pipeline.make_context(Settings(progress=progress))
    with lock_folder(options.folder):
        tree = FolderTree(options.folder)
        if options.output is None:
            return _create_in_place(tree, options, context)
        _require_replaceable(options.output, options.update)
        if Installation(tree).exists:
            from kernelsum.authoring.baseline import create_baseline

            return [
                create_baseline(options.folder, options.output, options.format, options.algorithm, progress)
            ]
        draft = new_draft(tree, options.format or "checksums", options.output)
        return _create_elsewhere(tree, draft, options, context)


def _create_in_place(tree: Tree, options: CreateOptions, context: Context) -> list[Written]:
    """Write or refresh the manifests inside a folder."""
    contents = find_contents(tree)
    _refuse_installation(tree, contents, options.update, context)
    drafts = choose_manifests(tree, contents, options.format, options.update)
    # The folder is locked, so any temporary file was left by a run that was killed.
    for path in filter(is_temporary_file, contents.inventory.nodes):
        os.unlink(str(tree.locate(path)))
    files = _list_files(tree, contents.entered, drafts)
    return write_manifests(tree, assign_files(tree, drafts, files), options.algorithm, context.engine)


def _create_elsewhere(tree: Tree, draft: Draft, options: CreateOptions, context: Context) -> list[Written]:
    """Write one manifest of a whole folder to the output file."""
    files = _list_files(tree, [""], []) - _output_files(tree, draft)
    return write_manifests(tree, assign_files(tree, [draft], files), options.algorithm, context.engine)


def _refuse_installation(tree: Tree, contents: FolderContents, update: bool, context: Context) -> None:
    """Refuse to write where an installer keeps the records.

    A new manifest may cover a folder that holds an installation further down. An update may not, because
    it would rewrite that installation's records.
    """
    is_installation = "" in contents.installations
    would_update_records = update and bool(contents.installations)
    if (
        is_installation
        or would_update_records
        or part.installed_part_targets(tree.location, tree, "", context)
    ):
        raise UsageError(
            f"{tree.location} holds an installation or lies in one, and its records are its installer's; "
            "reinstall what is damaged, or write a baseline of the environment with --output"
        )


def _require_replaceable(output: str, update: bool) -> None:
    """Refuse an output file that exists, unless it is empty or is a checksums file to be updated."""
    if not output:
        raise UsageError("--output is empty; give a value or leave the option out")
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
