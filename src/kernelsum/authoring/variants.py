"""Find the variants of a kernel repository, and work out the name and backend of each."""

import os
import re
from pathlib import PurePath

from kernelsum.core import paths
from kernelsum.formats import kernel_builder
from kernelsum.targets import hub
from kernelsum.trees.base import FOLDERS, Tree

# The word in a variant's name that shows each backend, as in torch28-cxx11-cu128-x86_64-linux.
_BACKEND_PATTERNS = {
    "cuda": r"cu(?:da|\d+)",
    "rocm": r"rocm\d*",
    "metal": "metal",
    "xpu": r"xpu\d*",
    "cann": r"cann\d*|npu",
    "neuron": "neuron",
    "tpu": "tpu",
    "webgpu": "webgpu",
    "cpu": "cpu|universal",
}


def find_variants(tree: Tree) -> list[str]:
    """Return the variants of a repository or of its build folder. Any other folder is itself a variant."""
    children = tree.children("")
    if kernel_builder.FILE_NAME in children:
        return [""]
    is_python_package = "__init__.py" in children
    build_folders = [name for name in hub.BUILD_FOLDERS if children.get(name) in FOLDERS]
    if _absolute_path(tree, "").name in hub.BUILD_FOLDERS:
        build_folders.append("")
    for build_folder in build_folders:
        variants = _subfolders(tree, build_folder)
        # A kernel's own code may have a subpackage that is called `build`.
        if is_python_package and not any(map(_is_named_for_a_backend, variants)):
            continue
        if variants:
            return variants
    if is_python_package:
        return [""]
    # The loader also finds variants that lie directly in the folder that it is given.
    return list(filter(_is_named_for_a_backend, _subfolders(tree, ""))) or [""]


def blank_metadata(tree: Tree, variant: str) -> bytes:
    """Return new metadata for a variant, which is named after its repository and lists no file yet."""
    folder = _absolute_path(tree, variant)
    repository = folder
    if folder.parent.name in hub.BUILD_FOLDERS:
        repository = folder.parent.parent
    elif _is_named_for_a_backend(folder.name):
        repository = folder.parent

    words = _words(repository.name)
    # A kernel's name starts with a letter, and has at least two characters.
    if not re.fullmatch(r"[a-z].+", "".join(words)):
        words.insert(0, "kernel")
    # A variant that is a link to another shares that one's metadata, so both must get the same backend.
    real_name = paths.base_name(tree.resolve(variant) or "")
    backend = _backend_of(real_name) or _backend_of(folder.name) or "cpu"
    return kernel_builder.blank("-".join(words), backend).encode()


def _absolute_path(tree: Tree, folder: str) -> PurePath:
    """Return a folder's path with the names that the user sees. nix's `result` links to a hash."""
    return PurePath(os.path.abspath(tree.location), paths.to_native(folder))


def _subfolders(tree: Tree, folder: str) -> list[str]:
    return sorted(path for path, node in tree.children(folder).items() if node in FOLDERS)


def _is_named_for_a_backend(folder: str) -> bool:
    """Tell whether a folder is named as a variant is, like `torch-cuda`, and not like `torch-relu`."""
    return hub.is_variant_name(folder) and _backend_of(paths.base_name(folder)) is not None


def _backend_of(variant_name: str) -> str | None:
    words = _words(variant_name)
    for backend, pattern in _BACKEND_PATTERNS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return backend
    return None


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())
