"""Kernel repositories: build variants, with sources and documents around them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.formats import kernel_builder
from kernelsum.targets.placement import PlacedManifest
from kernelsum.trees.base import FOLDERS, Node

# Where kernel-builder, and nix on its behalf, put the variants.
BUILD_FOLDERS = ("build", "result")

# The names under which the loader looks for a variant. It takes more than JSON of the usual shape.
_VARIANT_NAME = re.compile(r"sdk(?:-.+)?|torch\d*-(?!ext$).+|(?:mlx|tvm)-.+", re.S)


class Repositories(NamedTuple):
    tops: set[str]
    # Every folder that the loader could take for a variant, and broken links that may have been one.
    variants: set[str]


def is_variant_name(folder: str) -> bool:
    return _VARIANT_NAME.fullmatch(paths.base_name(folder)) is not None


def top_of(variant: str) -> str | None:
    """The repository, if the folder lies where variants are built."""
    above, _, build = paths.parent(variant).rpartition("/")
    return above if build in BUILD_FOLDERS else None


def find(
    nodes: Mapping[str, Node], packages: Sequence[PlacedManifest], known_tops: Iterable[str]
) -> Repositories:
    """`nodes` are the paths that are no regular files and lie outside every package and site-packages."""
    kernels = (placed.root for placed in packages if placed.manifest.format == "kernel-builder")
    tops = {top for root in kernels if (top := top_of(root)) is not None}.union(known_tops)
    built = (*FOLDERS, Node.BROKEN_LINK)
    return Repositories(
        tops, {path for path, node in nodes.items() if node in built and top_of(path) in tops}
    )


def metadata_of(variant: str) -> str:
    return paths.join(variant, kernel_builder.FILE_NAME)
