"""An environment, or some of its distributions, as a target."""

from collections.abc import Sequence, Set
from functools import cached_property

from kernelsum.core import digests, paths, pycache
from kernelsum.core.findings import Finding, Kind, finding
from kernelsum.core.manifest import FileDigest
from kernelsum.targets import discovery, leftovers, shadows
from kernelsum.targets.distributions import Distribution, Site
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node

_DEBIAN_SITE = "/usr/lib/python3/dist-packages"


class Environment(Target):
    """All of site-packages must be owned by some distribution."""

    # What a distribution that cannot be checked counts as.
    unchecked: Kind = "uncovered"

    def __init__(self, site: Site, chosen: list[Distribution]) -> None:
        sources = list(dict.fromkeys(d.source for d in chosen if d.source))
        super().__init__(site.layout.label, site.tree, sources)
        self.site = site
        self._settled_links: set[str] = set()
        for distribution in chosen:
            self._note_gaps(distribution)
        if site.layout.site == _DEBIAN_SITE:
            message = "Debian changes these files after they are recorded; check them with `dpkg --verify`"
            self.findings.append(finding("uncovered", ".", message))

    def _note_gaps(self, distribution: Distribution) -> None:
        if distribution.source is None:
            message = "has no RECORD, so its files cannot be checked; install it again from a wheel"
            self.findings.append(finding(self.unchecked, distribution.info, message))
        elif distribution.editable:
            message = "is an editable install, whose source has no digests; install a built wheel to check it"
            self.findings.append(
                finding(self.unchecked, distribution.info, message, (distribution.source.path,))
            )

    def is_checkable(self) -> bool:
        return True

    def place(self, source: Source) -> None:
        """The site has placed the rows, and only conda's links are left to decide."""
        if source.listing.links:
            links = set(map(self.site.layout.from_prefix, source.listing.links))
            source.claims = [c for c in source.claims if c.path not in links or self._keeps_digest(source, c)]

    def _keeps_digest(self, source: Source, link: FileDigest) -> bool:
        """conda records the digest of what a link led to at some time, often in another package."""
        destination = self.site.leads_to(link.path)
        if destination is None or (link.digest and self._owned.get(destination) == link.digest):
            return True
        node = self.tree.probe(destination)
        never_led_to_a_file = link.digest in (None, digests.compute("sha256", b""))
        if not (destination in self._owned or (node in (Node.FOLDER, None) and never_led_to_a_file)):
            return True
        message = "is a link for which conda records no usable digest"
        self.findings.append(finding("uncovered", link.path, message, (source.path,)))
        self._settled_links.add(link.path)
        return False

    def survey(self, listed: Set[str]) -> None:
        self._scan_own_folders(listed)
        for folder in {paths.parent(path) for path in listed if path.endswith(".py")}:
            caches = paths.join(folder, pycache.FOLDER)
            if self.tree.probe(caches) in discovery.FOLDERS:
                self.tree.scan(caches, deep=False)

    def _scan_own_folders(self, listed: Set[str]) -> None:
        if self.site.layout.has_site:
            self.tree.scan()

    def answers_for(self, path: str) -> bool:
        return self.site.layout.has_site and not path.startswith("../") and path not in self._settled_links

    def excuse(self, path: str) -> str | None:
        return self._excused.get(path) or leftovers.explain(self.site, path)

    @cached_property
    def _excused(self) -> dict[str | None, str]:
        place = self.site.layout.from_prefix
        return {place(path): why for source in self.sources for path, why in source.listing.excused.items()}

    def neighbours(self) -> Sequence[Source]:
        return [distribution.source for distribution in self.site.all() if distribution.source]

    @cached_property
    def _owned(self) -> dict[str, bytes | None]:
        return {claim.path: claim.digest for source in self.neighbours() for claim in source.claims}


class Distributions(Environment):
    """Only the top-level folders of the chosen distributions are looked through."""

    unchecked = "unverified"

    def _scan_own_folders(self, listed: Set[str]) -> None:
        self._own = {path for path in listed if not path.startswith("../")}
        self._tops = {path.partition("/")[0] for path in self._own} - {pycache.FOLDER}
        # A package of the same name would shadow a top-level module.
        modules = {module[0] for top in self._tops if (module := shadows.module_of(top))}
        for top in self._tops | modules:
            if self.tree.nodes.get(top) is Node.FOLDER or (
                top in modules and self.tree.nodes.get(top) is Node.FOLDER_LINK
            ):
                self.tree.scan(top, deep=top in self._tops)

    def answers_for(self, path: str) -> bool:
        in_own_folder = path.partition("/")[0] in self._tops and super().answers_for(path)
        return in_own_folder and path not in self._owned and pycache.source_of(path) not in self._owned

    def intruders(self) -> list[Finding]:
        return [
            finding("unlisted", path, f"Python would import it in place of {shadowed}; remove it")
            for path, shadowed in shadows.find(self._own, self.tree.nodes)
            if self.tree.nodes[path] is Node.FILE
        ]
