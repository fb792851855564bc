"""Work out which locked wheels an environment or an image needs, and fetch them in parallel."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib import import_module
from pathlib import PurePath
from typing import TYPE_CHECKING

from kernelsum import trees
from kernelsum.downloads import FetchedWheel, FetchReport, places
from kernelsum.downloads.folder import WheelFolders
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats.record import canonical_name
from kernelsum.locks import Lock
from kernelsum.settings import FetchOptions, GivenOptions, Settings, validate_options
from kernelsum.system import threads
from kernelsum.system.threads import CallbackFailure
from kernelsum.targets import archive
from kernelsum.targets.environments import platforms, select
from kernelsum.targets.environments.locked import LockedPackages
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.target import Context
from kernelsum.verification.pipeline import make_context

if TYPE_CHECKING:
    from kernelsum.downloads.search import Wanted

# Downloads wait for the network, so their number does not depend on the cores.
_DEFAULT_JOBS = 8


def to_settings(given: GivenOptions) -> Settings:
    """Validate the options of a fetch. A configuration's other options are for the check that follows."""
    options = {name: given.options.get(name) for name in FetchOptions.__annotations__}
    settings = validate_options((), options, FetchOptions)
    if not (settings.env or settings.image or settings.dist):
        raise UsageError("nothing to fetch for; give --env, --image or --dist")
    if not settings.lock:
        raise UsageError("fetch needs --lock, whose hashes say which wheels are the right ones")
    if not settings.wheels:
        raise UsageError("fetch needs --wheels, the folder to put the wheels in")
    return settings


def fetch(settings: Settings) -> FetchReport:
    """Put the locked wheel of each installed distribution into the first folder of `--wheels`."""
    try:
        # The libraries may be absent, or be there in releases that are too old.
        import_module("kernelsum.downloads.client")
    except ImportError:
        raise UsageError("fetch needs its extra; run `pip install 'kernelsum[fetch]'`") from None
    _refuse_wheels_inside_target(settings)
    context = make_context(settings)
    try:
        wanted, without_wheel = _list_needs(context)
        results = _fetch_all(wanted, context)
        context.engine.meter.finish()
    except CallbackFailure as stopped:
        raise stopped.reason from None
    distinct_results = dict.fromkeys([*results, *without_wheel])
    return FetchReport(tuple(sorted(distinct_results, key=lambda wheel: canonical_name(wheel.name))))


def _refuse_wheels_inside_target(settings: Settings) -> None:
    """Raise UsageError if the downloads would be added to what is to be checked."""
    target = settings.image or settings.env
    if target and PurePath(os.path.realpath(settings.wheels[0])).is_relative_to(os.path.realpath(target)):
        option = "--image" if settings.image else "--env"
        raise UsageError(f"--wheels lies inside {option}, which is never written to; choose another folder")


def _list_needs(context: Context) -> tuple[list[Wanted], list[FetchedWheel]]:
    """Return the distributions to find a wheel for, and the results for those that the locks have none of."""
    from kernelsum.downloads.search import Wanted

    locks = context.policy.locks
    locked = LockedPackages(locks)
    locked_by_lock = [(lock, LockedPackages([lock])) for lock in locks]
    # Several environments of an image may have been installed from one wheel.
    wanted: dict[tuple[str, str, frozenset[str]], Wanted] = {}
    without_wheel = []
    for site, distributions in _installed(context):
        platform = platforms.platform_of(site)
        tags_by_info_path = platforms.installed_tags(site, distributions)
        for distribution in distributions:
            name, version = distribution.name, distribution.version
            unlocked = locked.report_unlocked(distribution)
            if unlocked:
                without_wheel.append(FetchedWheel(name, version, "no-wheel", message=unlocked.message))
                continue
            entries = []
            for lock, packages in locked_by_lock:
                entries += [(lock, entry) for entry in packages.entries_for(distribution) if entry.hashes]
            tags = frozenset(tags_by_info_path[distribution.info_path])
            wanted[name, version or "", tags] = Wanted(name, version or "", tags, platform, entries)
    return list(wanted.values()), without_wheel


def _installed(context: Context) -> Iterator[tuple[Site, Sequence[Distribution]]]:
    """Yield each site with its distributions, or with those of `--dist`. Only one image is open at a time."""
    names = context.settings.dist
    absent_names = dict.fromkeys(names)
    has_distributions = False
    for site in _sites(context):
        if site.is_managed_by_debian:
            continue
        distributions = [] if names else site.distributions()
        for name in names:
            distributions += site.named(name)
            if site.named(name):
                absent_names.pop(name, None)
        if distributions:
            has_distributions = True
            yield site, distributions
    place = context.settings.env or context.settings.image or "this Python"
    if absent_names:
        raise TargetError(f"{next(iter(absent_names))} is not installed in {place}; check the name")
    if not has_distributions:
        raise TargetError(f"no distribution is installed in {place}; install from the lock first")


def _sites(context: Context) -> Iterator[Site]:
    settings = context.settings
    if not settings.image:
        yield from select.sites_of(None, context)
        return
    for image in trees.open_images(
        settings.image, archive.is_worth_keeping, context.engine, context.new_overlap()
    ):
        with closing(image):
            yield from select.sites_of(image, context)


def _fetch_all(wanted: Sequence[Wanted], context: Context) -> list[FetchedWheel]:
    from kernelsum.downloads import client
    from kernelsum.downloads.search import Search, Tools

    settings, meter = context.settings, context.engine.meter
    locks: list[Lock] = list(context.policy.locks)
    pip_settings = places.read_pip_settings()
    known_places = places.Places(settings.index_url, pip_settings, client.default_index())
    trusted_hosts: list[str] = []
    for lock in locks:
        trusted_hosts += lock.indexes.trusted_hosts
    pending = list(wanted)
    results = []
    with (
        client.connect(pip_settings, known_places.urls_with_credentials(locks), trusted_hosts) as connection,
        closing(WheelFolders(settings.wheels)) as folders,
    ):
        tools = Tools(connection, known_places, folders, meter)

        def search_pending(stop: threading.Event) -> None:
            for need in threads.drain(pending, stop):
                results.append(Search(need, tools, stop).run())
                meter.advance(1)

        meter.start("fetching wheels", len(pending))
        jobs = min(settings.jobs or _DEFAULT_JOBS, len(pending))
        threads.run(search_pending, jobs, tick=lambda: meter.advance(0))
    return results
