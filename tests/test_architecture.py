import ast
import graphlib
import sys
from pathlib import Path

import pytest

import kernelsum

SOURCE = Path(kernelsum.__file__).parent
# A part may import only from itself and those before it. Every part must be named here.
LAYERS = [
    "errors",
    "core",
    "system",
    "formats",
    "locks",
    "settings",
    "hashing",
    "trees",
    "trust",
    "bytecode",
    "targets",
    "verification",
    "authoring",
    "reports",
    "output",
    "model",
    "package",
    "api",
    "cli",
    "pytest_plugin",
    "__main__",
]
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
    if path != SOURCE / "__init__.py"
}


def syntax(name):
    """A module's nodes, less those that only type checkers see."""
    body = ast.parse(MODULES[name].read_text()).body
    run = [node for node in body if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test))]
    return [inner for node in run for inner in ast.walk(node)]


def imported(name):
    for node in syntax(name):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(name):
    inner = [each.removeprefix("kernelsum.") for each in imported(name) if each.startswith("kernelsum.")]
    return {each if each in MODULES else each.rpartition(".")[0] for each in inner} - {""}


def test_imports_point_towards_the_base_and_form_no_cycle():
    layer = {name: LAYERS.index(name.partition(".")[0]) for name in MODULES}
    graph = {name: own_imports(name) for name in MODULES}
    assert [(a, b) for a, used in graph.items() for b in used if layer[b] > layer[a]] == []
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_the_core_needs_only_the_standard_library():
    used = {each.partition(".")[0] for name in MODULES if name.startswith("core") for each in imported(name)}
    assert used - sys.stdlib_module_names == {"kernelsum"}


def test_the_public_names():
    assert all(getattr(kernelsum, name).__name__ == name in dir(kernelsum) for name in kernelsum.__all__)
    with pytest.raises(AttributeError):
        kernelsum.verfiy  # noqa: B018
