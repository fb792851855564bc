"""Check that each bytecode cache is the compilation of its source, because Python runs the cache instead.

Most targets have no caches, so the modules that find and judge them are imported only when they are needed.
"""

import os
import sys
from collections.abc import Iterable, Sequence

from kernelsum.bytecode.request import BytecodeRequest, BytecodeResult
from kernelsum.hashing.engine import Engine
from kernelsum.trees.base import Tree

__all__ = ["BytecodeRequest", "BytecodeResult", "check"]


def check(
    tree: Tree, cache_paths: Sequence[str], sources: Iterable[str], request: BytecodeRequest, engine: Engine
) -> BytecodeResult:
    """Judge the caches at `cache_paths`, and the caches that `sources` have under a cache prefix.

    Raise UsageError if the interpreter that the user named does not start.
    """
    prefixes = _cache_prefixes(tree)
    if not prefixes and (request.is_skipped or not cache_paths):
        return _nothing_checked(skipped=len(cache_paths))

    from kernelsum.bytecode.caches import find_caches

    caches = find_caches(tree, cache_paths, sources, prefixes)
    if request.is_skipped or not caches:
        return _nothing_checked(skipped=len(caches))

    from kernelsum.bytecode.compare import judge_caches
    from kernelsum.bytecode.results import summarise

    verdicts = judge_caches(tree, caches, request, engine)
    return summarise(verdicts, request, is_on_host=not tree.store)


def _cache_prefixes(tree: Tree) -> list[str]:
    """Return the folders in which Python on this machine may keep caches apart from their sources."""
    if tree.store:
        return []
    # Under -I this process ignores the variable, but the programs that import the target do not.
    prefixes = (os.environ.get("PYTHONPYCACHEPREFIX"), sys.pycache_prefix)
    return sorted({os.path.abspath(prefix) for prefix in prefixes if prefix})


def _nothing_checked(skipped: int) -> BytecodeResult:
    return BytecodeResult(findings=(), uncovered=(), checked=0, skipped=skipped, source_of={})
