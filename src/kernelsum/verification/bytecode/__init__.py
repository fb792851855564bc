"""Check that bytecode caches are their sources' compilation, since Python runs them instead."""

import os
import sys
from collections.abc import Iterable, Sequence

from kernelsum.hashing.engine import Engine
from kernelsum.trees.base import Tree
from kernelsum.verification.bytecode.request import BytecodeResult, Request

__all__ = ["BytecodeResult", "Request", "check"]


def check(
    tree: Tree, caches: Sequence[str], sources: Iterable[str], request: Request, engine: Engine
) -> BytecodeResult:
    """Judge `caches`, and those that `sources` have under a cache prefix. A bad `python` is a UsageError."""
    # Under -I this process ignores the variable, but the programs that import the target do not.
    named = () if tree.store else (os.environ.get("PYTHONPYCACHEPREFIX"), sys.pycache_prefix)
    prefixes = sorted({os.path.abspath(prefix) for prefix in named if prefix})
    if not prefixes and (request.is_skipped or not caches):
        return BytecodeResult((), (), 0, len(caches), {})

    from kernelsum.verification.bytecode.caches import in_tree, under_prefixes

    found = [*in_tree(caches), *(under_prefixes(tree, sources, prefixes) if prefixes else ())]
    if request.is_skipped or not found:
        return BytecodeResult((), (), 0, len(found), {})

    from kernelsum.verification.bytecode.results import result
    from kernelsum.verification.bytecode.workers import judge_all

    return result(judge_all(tree, found, request, engine), request, is_on_host=not tree.store)
