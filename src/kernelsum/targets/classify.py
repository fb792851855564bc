"""Turn what the user named into targets."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from typing import NamedTuple

from kernelsum import trees
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import record
from kernelsum.targets import archive, file, folder, named
from kernelsum.targets.named import Opener
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Tree
from kernelsum.trees.folder import FolderTree


class NamedInput(NamedTuple):
    """One thing that the user named. Opening it raises TargetError or LimitError."""

    label: str
    open: Callable[[], Sequence[Target]]


def named_inputs(context: Context) -> Iterator[NamedInput]:
    """Each must be done with before the next is taken, so that only one image is open and in memory."""
    settings = context.settings
    if settings.image:
        for image in trees.open_images(settings.image, archive.is_worth_keeping, context.engine):
            with closing(image):
                yield from _named(image, context)
    elif settings.targets or settings.dist or settings.env:
        yield from _named(None, context)
    else:
        raise UsageError(
            "nothing to verify; name a folder, archive or manifest, or give --dist, --env or --image"
        )


def _named(image: Tree | None, context: Context) -> Iterator[NamedInput]:
    settings = context.settings
    at: Opener = image.at if image else FolderTree
    distinct: dict[tuple[str, str], str] = {}
    for location in settings.targets:
        distinct.setdefault(_identity(at, location) if settings.targets[1:] else ("", ""), location)
    for location in distinct.values():
        yield NamedInput(location, partial(classify, at, location, context))
    if settings.env or settings.dist or not settings.targets:
        label = settings.env or settings.image or ", ".join(settings.dist)
        yield NamedInput(label, partial(_installed, at, image, context))


def _installed(at: Opener, image: Tree | None, context: Context) -> Sequence[Target]:
    # The rules for installations take a while to import, and a kernel's folder needs none of them.
    from kernelsum.targets.environments import select

    if context.settings.env:
        return select.of_environment(at(context.settings.env), context)
    return select.of_image(image, context) if image else select.of_running_python(context)


def _identity(at: Opener, location: str) -> tuple[str, str]:
    """A file counts with its folder: two snapshots' links to one manifest stand for different files."""
    try:
        path = named.look_up(at, location)
    except TargetError:
        return "", location
    return (path.folder.real(path.name), "") if path.is_folder else (path.folder.real(""), path.name)


def classify(at: Opener, location: str, context: Context) -> Sequence[Target]:
    path = named.look_up(at, location)
    if context.settings.manifest:
        from kernelsum.targets import elsewhere

        return elsewhere.targets(at, path, context.settings.manifest, context)
    if not path.is_folder:
        return file.targets(path, context)
    tree = at(location)
    if tree.status([record.FILE_NAME]):
        own = named.look_up(at, os.path.join(location, record.FILE_NAME))
        if own.has_a_manifests_name:
            return file.targets(own._replace(location=location), context)
    return folder.targets(tree, context)


def with_wheels(targets: Sequence[Target], context: Context, labels: set[str]) -> Iterator[Target]:
    """The targets, each followed by its wheels, and each closed when the next is taken."""
    for target in targets:
        with closing(target.tree):
            if not target.only_holds_targets:
                yield target._replace(label=unique_label(target.label, labels))
            for wheel in archive.open_wheels(target, context.engine):
                with closing(wheel.tree):
                    yield wheel._replace(label=unique_label(wheel.label, labels))


def unique_label(label: str, taken: set[str]) -> str:
    """Reports tell targets apart by label, and one folder can be named in two ways."""
    free = next(name for n in count(1) if (name := label if n == 1 else f"{label} ({n})") not in taken)
    taken.add(free)
    return free
