"""Decide what each of the user's inputs is, and turn it into targets."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from kernelsum import trees
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import record
from kernelsum.targets import archive, file, folder, named
from kernelsum.targets.named import TreeOpener
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Tree


class NamedInput(NamedTuple):
    """One thing that the user named, which has not been opened yet."""

    label: str
    # Returns the input's targets. Raises TargetError or LimitError.
    open: Callable[[], Sequence[Target]]


def named_inputs(context: Context) -> Iterator[NamedInput]:
    """Yield each thing that the user named.

    Finish with one input before taking the next. Only one image is kept open and in memory at a time.
    """
    settings = context.settings
    if settings.image:
        for image in trees.open_images(
            settings.image, archive.is_worth_keeping, context.engine, context.new_overlap()
        ):
            with closing(image):
                yield from _inputs_in(image, context)
    elif settings.pid:
        yield from _inputs_of_process(settings.pid, context)
    elif settings.targets or settings.dist or settings.env:
        yield from _inputs_in(None, context)
    else:
        raise UsageError(
            "nothing to verify; name a folder, archive or manifest, or give --dist, --env, --image or --pid"
        )


def classify(open_tree: TreeOpener, location: str, context: Context) -> Sequence[Target]:
    """Return the targets for the folder or file at a location."""
    path = named.look_up(open_tree, location)
    if context.settings.manifest:
        from kernelsum.targets import elsewhere

        return elsewhere.targets(open_tree, path, context.settings.manifest, context)
    if not path.is_folder:
        return file.targets(path, context)
    tree = open_tree(location)
    if tree.status([record.FILE_NAME]):
        # A dist-info folder stands for the RECORD in it.
        record_file = named.look_up(open_tree, os.path.join(location, record.FILE_NAME))
        if record_file.is_named_as_a_manifest:
            return file.targets(record_file._replace(location=location), context)
    return folder.targets(tree, context)


def each_target_and_wheel(
    targets: Sequence[Target], context: Context, used_labels: set[str]
) -> Iterator[Target]:
    """Yield each target followed by the wheels in it, and close each when the caller is done with it.

    This changes `used_labels`: every target that is yielded gets a label of its own, which is added there.
    """
    for target in targets:
        with closing(target.tree):
            if not target.only_holds_targets:
                yield target._replace(label=claim_label(target.label, used_labels))
            for wheel in archive.open_wheels(target, context.engine):
                with closing(wheel.tree):
                    yield wheel._replace(label=claim_label(wheel.label, used_labels))


def claim_label(label: str, used_labels: set[str]) -> str:
    """Add a label to `used_labels` and return it, with a number at its end if it was already in use.

    Reports tell targets apart by their labels, and two targets can come from one folder.
    """
    free_label = label
    number = 1
    while free_label in used_labels:
        number += 1
        free_label = f"{label} ({number})"
    used_labels.add(free_label)
    return free_label


def _inputs_in(image: Tree | None, context: Context) -> Iterator[NamedInput]:
    """Yield the user's inputs as found in an image or, with no image, on this machine."""
    settings = context.settings
    open_tree: TreeOpener = image.at if image else context.open_folder
    for location in _distinct_locations(open_tree, settings.targets):
        yield NamedInput(location, partial(classify, open_tree, location, context))
    # An image in which no path is named stands for all that is installed in it.
    if settings.env or settings.dist or not settings.targets:
        label = settings.env or settings.image or ", ".join(settings.dist)
        yield NamedInput(label, partial(_installed_targets, open_tree, image, context))


def _inputs_of_process(pid: int, context: Context) -> Iterator[NamedInput]:
    """Yield the user's inputs as a process sees them, and then the environments of that process."""
    from kernelsum.targets.environments.running import RunningPython

    python = RunningPython(pid, context)
    for location in _distinct_locations(python.open_tree, context.settings.targets):
        yield NamedInput(location, partial(classify, python.open_tree, location, context))
    yield NamedInput(python.label, python.targets)
    python.require_reachable()


def _installed_targets(open_tree: TreeOpener, image: Tree | None, context: Context) -> Sequence[Target]:
    """Return the targets for what is installed in `--env`, in an image, or in the running Python."""
    # The rules for installations take a while to import, and a kernel's folder needs none of them.
    from kernelsum.targets.environments import import_path, select

    if context.settings.env:
        targets = select.environment_targets(open_tree(context.settings.env), context)
    elif image:
        targets = select.image_targets(image, context)
    else:
        targets = select.running_python_targets(context)

    if image:
        search_path = import_path.of_image(image)
    elif context.settings.env or context.is_command:
        search_path = import_path.of_this_shell(open_tree)
    else:
        search_path = import_path.of_this_python(open_tree)
    return import_path.add_shadows(targets, search_path)


def _distinct_locations(open_tree: TreeOpener, locations: Sequence[str]) -> Sequence[str]:
    """Drop each location that names the same folder or file as an earlier one."""
    if len(locations) < 2:
        return locations
    by_identity: dict[tuple[str, str], str] = {}
    for location in locations:
        by_identity.setdefault(_identity(open_tree, location), location)
    return list(by_identity.values())


def _identity(open_tree: TreeOpener, location: str) -> tuple[str, str]:
    """Return a location's real folder, and its file name if it is a file.

    A link to a file is not followed. Two snapshots may link to one manifest, and hold different files.
    """
    try:
        path = named.look_up(open_tree, location)
    except TargetError:
        # The error is reported when the location is opened.
        return "", location
    if path.is_folder:
        return path.folder.real(path.name), ""
    return path.folder.real(""), path.name
