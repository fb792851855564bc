"""`--image` with nothing named inside it."""

from kernelsum.core import paths
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import conda
from kernelsum.targets.environment import distributions, markers, scheme, select
from kernelsum.targets.environment.site import Installation
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Node, Tree

# The kernel's own folders in an unpacked root.
_NO_FILES = frozenset(("proc", "sys", "dev"))


def targets(image: Tree, context: Context) -> list[Target]:
    """Every installation, or the named distributions of them."""
    nodes = image.list([""], deep=True, skip=_NO_FILES).nodes
    sites, prefixes = markers.find(image, nodes)
    # One with no distribution can still hold a .pth file.
    named = (
        path
        for path in nodes
        if path.endswith(markers.SITE_NAMES) and scheme.is_where_python_looks(f"/{path}")
    )
    sites = {
        folder: min(inside)
        for folder in named
        if nodes[folder] is Node.FOLDER and (inside := image.children(folder))
    } | sites
    found: dict[str, Installation] = {}
    for folder, marker in sorted({**sites, **prefixes}.items()):
        # conda's downloads hold site-packages whose records were never meant to match.
        is_download = f"{folder.partition('/pkgs/')[0]}/{conda.FOLDER}" in nodes and "/pkgs/" in folder
        around = (found[above] for above in (folder, *paths.ancestors(folder)) if above in found)
        if not is_download and not any(each.holds(marker) or each.lists(marker) for each in around):
            found[folder] = Installation(image, folder)
    settings = context.settings
    if settings.dist:
        every = [site for installation in found.values() for site in installation.sites]
        every.sort(key=lambda site: site.is_debians)
        return distributions.targets(every, settings.dist, image.location, context)
    if settings.manifest:
        raise UsageError("with --image, --manifest needs a target, --env or --dist to describe")
    if not found:
        raise TargetError(f"{image.location} holds no site-packages; name what to verify inside it")
    return [
        target for installation in found.values() for target in select.of_installation(installation, context)
    ]
