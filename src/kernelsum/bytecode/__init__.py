"""Check that bytecode caches are their sources' compilation, since Python runs them instead."""

import os
import sys
from collections.abc import Iterable, Sequence

from kernelsum.bytecode.caches import BytecodeRequest, BytecodeResult
from kernelsum.hashing.engine import Engine
from kernelsum.trees.base import Tree

__all__ = ["BytecodeRequest", "BytecodeResult", "check"]


def check(
    tree: Tree, caches: Sequence[str], sources: Iterable[str], request: BytecodeRequest, engine: Engine
) -> BytecodeResult:
    """Judge `caches`, and those that `sources` have under a cache prefix. A bad `python` is a UsageError."""
    # Under -I this process ignores the variable, but the programs that import the target do not.
    named = () if tree.store else (os.environ.get("PYTHONPYCACHEPREFIX"), sys.pycache_prefix)
    prefixes = sorted({os.path.abspath(prefix) for prefix in named if prefix})
    if not prefixes and (request.is_skipped or not caches):
        return BytecodeResult((), (), 0, len(caches), {})

    from kernelsum.bytecode.caches import in_tree, under_prefixes

    found = [*in_tree(caches), *(under_prefixes(tree, sources, prefixes) if prefixes else ())]
    if request.is_skipped or not found:
        return BytecodeResult((), (), 0, len(found), {})

    from kernelsum.bytecode.compare import judge_all
    from kernelsum.bytecode.results import result

    return result(judge_all(tree, found, request, engine), request, is_on_host=not tree.store)
