"""Choose the installed distributions to verify."""

import os
import sys

from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import conda
from kernelsum.formats.record import canonical_name
from kernelsum.targets import layout, manifest_file
from kernelsum.targets.distributions import Distribution, Site
from kernelsum.targets.installation import Distributions, Environment
from kernelsum.targets.original_wheel import OriginalWheel
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target


def select(env: str | None, names: list[str], manifest: str | None) -> list[Target]:
    """The named distributions of an environment, or all of it. With no `env`, the running Python's."""
    if manifest and len(names) != 1:
        raise UsageError("--manifest checks one distribution against its wheel; give --dist once")
    sites = [Site(found) for found in (layout.of_environment(env) if env else layout.of_running_python())]
    where = env or sys.prefix
    if not names:
        targets: list[Target] = [Environment(site, site.all()) for site in sites]
        if not any(target.sources or target.findings for target in targets):
            raise TargetError(f"{where} holds no manifest: no distribution is installed there")
        return [
            target for target in targets if target.sources or target.tree.children("") or target.tree.faults
        ]
    chosen: dict[Site, list[Distribution]] = {}
    for name in dict.fromkeys(names):
        site = next((site for site in sites if site.named(name)), None)
        if site is None:
            raise TargetError(f"{name or 'an empty name'} is not installed in {where}{_hint(name, sites)}")
        chosen.setdefault(site, []).extend(site.named(name))
    if manifest:
        ((site, found),) = chosen.items()
        return [OriginalWheel(site, found[0], manifest_file.read_named(manifest), manifest)]
    return [Distributions(site, found) for site, found in chosen.items()]


def of_record(source: Source) -> Target:
    """The distribution that an installed RECORD or conda record belongs to."""
    folder = source.home.location
    if source.listing.format == "conda":
        if os.path.basename(os.path.abspath(folder)) != conda.FOLDER:
            raise TargetError(
                f"{source.name} is a conda record outside its environment; give --env and --dist"
            )
        folder = os.path.normpath(os.path.join(folder, os.pardir))
    return select(folder, [source.listing.name or ""], None)[0]


def _hint(name: str, sites: list[Site]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(canonical_name(name), [known for site in sites for known in site.names()], 1)
    return (
        f"; did you mean {close[0]}?" if close else "; check the name, or choose the environment with --env"
    )
