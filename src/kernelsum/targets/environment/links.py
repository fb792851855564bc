"""The links that conda lists. It records the digest of whatever one led to at some time."""

from kernelsum.core import digests
from kernelsum.core.manifest import FileDigest
from kernelsum.formats.decoding import encode_text
from kernelsum.targets.environment.site import Site
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import PROVEN, Standing
from kernelsum.trees.base import Node

_WHY = "is a link for which conda records no usable digest"


def settled(site: Site, placed: PlacedManifest) -> tuple[PlacedManifest, dict[str, Standing]]:
    """The manifest with no digest for links that cannot be hashed as files, and what those are instead."""
    if not placed.manifest.links:
        return placed, {}
    links = set(map(site.scheme.from_prefix, placed.manifest.links))
    found = {e.path: standing for e in placed.files if e.path in links and (standing := _standing(site, e))}
    files = [FileDigest(entry.path, None, None) if entry.path in found else entry for entry in placed.files]
    return placed._replace(files=files), found


def _standing(site: Site, link: FileDigest) -> Standing | None:
    text = site.tree.link_text(link.path)
    if text is None:
        return None
    # pixi records the digest of the link's own text.
    if link.digest == digests.compute("sha256", encode_text(text)):
        return PROVEN
    destination = site.tree.resolve(link.path)
    if destination is None:
        return None
    if destination in site.owned:
        return None if link.digest and site.owned[destination] == link.digest else Standing("gap", _WHY)
    never_led_to_a_file = link.digest is None or link.digest in digests.EMPTY
    if never_led_to_a_file and site.tree.node(destination) in (Node.FOLDER, None):
        return Standing("gap", _WHY, circumstance="conda-link")
    return None
