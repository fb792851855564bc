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
    "binaries",
    "trust",
    "bytecode",
    "targets",
    "verification",
    "authoring",
    "reports",
    "output",
    "downloads",
    "model",
    "package",
    "api",
    "cli",
    "pytest_plugin",
    "__main__",
]
# The one import that points the other way. It only annotates `IntegrityError.findings`, and never runs.
FOR_TYPE_CHECKERS_ONLY = {("errors", "core.report")}
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
    if path != SOURCE / "__init__.py"
}


def is_for_type_checkers(statement):
    return isinstance(statement, ast.If) and ast.unparse(statement.test).endswith("TYPE_CHECKING")


def imported_names(module, *, with_typing=False):
    """Yield the dotted names that a module imports, anywhere in its code."""
    for statement in ast.parse(MODULES[module].read_text()).body:
        if is_for_type_checkers(statement) and not with_typing:
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(module, *, with_typing=False):
    """Return the modules of kernelsum that a module imports."""
    modules = set()
    for name in imported_names(module, with_typing=with_typing):
        if name.startswith("kernelsum."):
            name = name.removeprefix("kernelsum.")
            modules.add(name if name in MODULES else name.rpartition(".")[0])
    return modules - {""}


def layer_of(module):
    return LAYERS.index(module.partition(".")[0])


@pytest.mark.parametrize(("with_typing", "allowed"), [(False, set()), (True, FOR_TYPE_CHECKERS_ONLY)])
def test_imports_point_towards_the_base(with_typing, allowed):
    backwards = set()
    for module in MODULES:
        layer = layer_of(module)
        for imported in imported_modules(module, with_typing=with_typing):
            if layer_of(imported) > layer:
                backwards.add((module, imported))
    assert backwards == allowed


def test_imports_form_no_cycle():
    graph = {module: imported_modules(module) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_the_core_needs_only_the_standard_library():
    packages = set()
    for module in MODULES:
        if module.startswith("core"):
            packages.update(name.partition(".")[0] for name in imported_names(module))
    assert packages - sys.stdlib_module_names == {"kernelsum"}


def test_the_public_names():
    assert all(getattr(kernelsum, name).__name__ == name in dir(kernelsum) for name in kernelsum.__all__)
    with pytest.raises(AttributeError):
        kernelsum.verfiy  # noqa: B018
