"""Choose the bytecode caches that need a verdict, and give each to the package that owns its source."""

from collections.abc import Iterable, Sequence

from kernelsum.core import pycache
from kernelsum.core.findings import Finding, amended
from kernelsum.targets.target import Context, Target
from kernelsum.verification import bytecode, compare
from kernelsum.verification.bytecode import BytecodeResult
from kernelsum.verification.catalog import Catalog


def check(
    target: Target, claimed: Catalog, caches: Sequence[str], failing: Iterable[Finding], context: Context
) -> BytecodeResult:
    tree, settings, runtime = target.tree, context.settings, target.runtime
    # A source that already fails makes its cache beside the point.
    failed = {item.path for item in failing}
    wanted = [path for path in caches if pycache.source_of(path) not in failed]
    sources = (path for path in claimed.listed if path.endswith(".py") and path not in failed)
    home = runtime.prefix if runtime else tree.real("")
    request = bytecode.Request(
        settings.python,
        runtime and runtime.version,
        () if tree.store else (home,),
        settings.bytecode == "skip",
    )
    result = bytecode.check(tree, wanted, sources, request, context.engine)
    if not result.source_of:
        return result
    claims = compare.claims_on(claimed.manifests, set(result.source_of.values()))
    owners = {
        path: tuple(c.manifest for c in claims.get(source, ())) for path, source in result.source_of.items()
    }
    return result._replace(
        findings=[amended(item, manifests=owners[item.path]) for item in result.findings],
        gaps=[gap._replace(manifests=owners[gap.path]) for gap in result.gaps],
    )
