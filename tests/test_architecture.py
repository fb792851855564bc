import ast
import graphlib
from pathlib import Path

import pytest

import kernelsum

SOURCE = Path(kernelsum.__file__).parent
# A part may import only from those before it. The modules that are not named form the base.
LAYERS = [
    "formats",
    "trees",
    "targets",
    "trust",
    "verification",
    "authoring",
    "reports",
    "output",
    "config",
    "model",
]
INTERFACES = ["api", "package", "cli", "pytest_plugin", "__main__"]


def imports():
    names = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCE.rglob("*.py")
    }
    del names["__init__"]
    graph = {}
    for name, path in names.items():
        tree = ast.parse(path.read_text())
        tree.body = [
            node
            for node in tree.body
            if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test))
        ]
        graph[name] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kernelsum"):
                module = node.module.removeprefix("kernelsum").lstrip(".")
                inner = (f"{module}.{alias.name}".lstrip(".") for alias in node.names)
                graph[name] |= {each if each in names else module for each in inner} - {""}
    return graph


def test_imports_point_towards_the_base_and_form_no_cycle():
    def layer(module):
        part = module.partition(".")[0]
        return len(LAYERS) if part in INTERFACES else LAYERS.index(part) if part in LAYERS else -1

    graph = imports()
    assert [(a, b) for a, used in graph.items() for b in used if layer(b) > layer(a)] == []
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_the_public_names():
    assert all(getattr(kernelsum, name).__name__ == name in dir(kernelsum) for name in kernelsum.__all__)
    with pytest.raises(AttributeError):
        kernelsum.verfiy  # noqa: B018
