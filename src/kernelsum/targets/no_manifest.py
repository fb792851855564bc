"""Say why a folder has nothing to verify, and what to do about it.

`kernelsum create` records whatever bytes are there. It is never suggested for a cache or a download, where
it would make damage look intact.
"""

import re
from collections.abc import Iterable, Sequence

from kernelsum import trees
from kernelsum.errors import TargetError
from kernelsum.targets import exemptions, hub, manifests
from kernelsum.targets.target import Target
from kernelsum.trees.base import Tree

_IN_HUB_CACHE = re.compile(rf"/{hub.REPOSITORY_PATTERN}/(?:snapshots|blobs|refs)(?:/|$)")
# `hf download --local-dir` keeps its notes here.
_HUB_DOWNLOAD_NOTES = ".cache/huggingface/download"
# The default folders of the compilers that run at run time, and the files that mark those of Triton and
# FlashInfer wherever they are.
_IN_JIT_CACHE = re.compile(
    r"/(?:\.triton|torchinductor_[^/]+|torch_extensions|torch_compile_cache|\.cache/flashinfer|cached_ops"
    r"|\.aiter|\.deep_gemm|\.tilelang|\.cupy|\.nv/ComputeCache|__grp__[^/]+\.json|flashinfer_jit\.log)(?:/|$)"
)
_IN_CACHE_OR_DOWNLOAD = re.compile(r"/(?:\.?caches?|[^/]+[-_]cache|downloads?|CACHEDIR\.TAG)(?:/|$)", re.I)


def explain(tree: Tree, parts: Sequence[Target]) -> TargetError:
    """Return the error for a folder that holds nothing to verify."""
    if trees.holds_image(tree):
        return TargetError(f"{tree.location} is a container image", verify_advice="give it with --image")
    fault = f"{tree.location} holds no manifest"
    if any(target.runtime for target in parts):
        return TargetError(f"{fault}: no distribution is installed there")
    manifest_above = manifests.find_above(tree)
    if manifest_above:
        return TargetError(f"{fault}, and {manifest_above} lies above it; name that instead")

    root = tree.real("").rstrip("/")
    nodes = tree.list([""], deep=True, skip=exemptions.SKIPPED_FOLDERS).nodes
    real_paths = [root, *(f"{root}/{path}" for path in nodes)]
    if _any_matches(_IN_HUB_CACHE, real_paths) or tree.node(_HUB_DOWNLOAD_NOTES):
        return TargetError(
            f"{fault}: it has files from the Hugging Face Hub, and no kernel; "
            "check each repository against the Hub with `hf cache verify REPOSITORY`"
        )
    if _any_matches(_IN_JIT_CACHE, real_paths):
        return TargetError(
            f"{fault}: it has kernels that were compiled at run time, and nobody publishes digests of those; "
            "if you doubt such a cache, delete it, and it is compiled again"
        )
    fault += " (metadata.json, *.dist-info/RECORD or checksums.txt)"
    advice = "give the publisher's with --manifest"
    if not _any_matches(_IN_CACHE_OR_DOWNLOAD, real_paths):
        advice += " or, if you built these files yourself, write one with `kernelsum create`"
    return TargetError(fault, verify_advice=advice)


def _any_matches(pattern: re.Pattern[str], real_paths: Iterable[str]) -> bool:
    return any(map(pattern.search, real_paths))
