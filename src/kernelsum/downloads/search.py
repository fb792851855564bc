"""Find the one locked wheel that a distribution was installed from, and download it.

A file's name only says which wheels to try first. The hash in the lock and the tags in the wheel decide.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from packaging.utils import parse_wheel_filename

from kernelsum.downloads import FetchedWheel, FetchStatus
from kernelsum.downloads.client import Client, DownloadError, describe_place
from kernelsum.downloads.folder import WheelFolders
from kernelsum.downloads.places import Place, Places, to_url
from kernelsum.formats.record import canonical_name
from kernelsum.locks.entries import wheel_identity
from kernelsum.locks.model import Hash, Lock, LockedFile, LockedPackage, is_sdist, same_version
from kernelsum.system.threads import ProgressMeter
from kernelsum.targets.environments.platforms import Platform
from kernelsum.targets.environments.wheels import read_build

_SUFFIX = re.compile(r"(?:\.tar)?\.\w+$")


class Wanted(NamedTuple):
    """An installed distribution for which a lock has hashes."""

    name: str
    version: str
    # The tags in its WHEEL file. If there are none, any wheel that fits the platform will do.
    tags: frozenset[str]
    platform: Platform
    entries: Sequence[tuple[Lock, LockedPackage]]


class Tools(NamedTuple):
    """What the searches of one run share."""

    client: Client
    places: Places
    folders: WheelFolders
    meter: ProgressMeter


class _Rank(NamedTuple):
    """How a wheel's name differs from what is installed. The lowest rank is tried first."""

    has_other_version: bool
    has_other_tags: bool
    shares_no_tag: bool


_EXACT = _Rank(has_other_version=False, has_other_tags=False, shares_no_tag=False)
_UNNAMED = _Rank(has_other_version=True, has_other_tags=True, shares_no_tag=True)


class Search:
    """The search for one distribution's wheel: in `--wheels`, at the lock's URLs, and then in indexes."""

    def __init__(self, wanted: Wanted, tools: Tools, stop: threading.Event) -> None:
        self._wanted = wanted
        self._tools = tools
        self._stop = stop
        self._project = canonical_name(wanted.name)
        self._locked_files: list[LockedFile] = []
        # The locked hashes of the files that have not turned up yet.
        self._unseen: set[Hash] = set()
        for _, entry in wanted.entries:
            self._locked_files += [file for file in entry.wheels if file.hashes]
            self._unseen.update(entry.hashes)
        self._hashes = frozenset(self._unseen)
        self._names_its_files = all(file.name for file in self._locked_files)
        # The hashes that an index gives to sdists, and to wheels for other platforms.
        self._ruled_out: set[Hash] = set()
        self._has_seen_a_wheel = False
        self._problems: list[str] = []

    def run(self) -> FetchedWheel:
        """Return what became of the wheel. Only a failure to write raises an error."""
        for location, hashes in self._tools.folders.find(self._project, self._hashes).items():
            if self._note_and_match(location, hashes):
                return self._result("present", location)
        sdists = []
        for files in self._offers():
            fetched = self._fetch_best(files)
            if fetched:
                return self._report_fetched(fetched)
            sdists += [file for file in files if self._may_be_the_sdist(file)]
        # A check can tell that a hash without a name is an sdist's only by seeing that sdist.
        if not self._has_seen_a_wheel and len(self._unseen) <= len(sdists):
            self._ruled_out.clear()
            for sdist in sdists:
                self._fetch(sdist)
        return self._explain_absence()

    def _offers(self) -> Iterator[Sequence[LockedFile]]:
        """Yield the files at the lock's own locations, and then those of each place, while any is awaited."""
        located = []
        places: list[Place] = []
        for lock, entry in self._wanted.entries:
            places += self._tools.places.for_package(entry, lock)
            for file in entry.wheels:
                if file.location and file.hashes:
                    url = to_url(file.location, os.path.dirname(lock.location))
                    located.append(LockedFile(file.name, file.hashes, url))
        yield located
        for place in dict.fromkeys(places):
            if not self._awaits_a_file():
                return
            try:
                files = self._tools.client.list_files(place, self._project, self._stop)
            except DownloadError as error:
                if not error.is_absent:
                    self._problems.append(str(error))
                    continue
                files = []
            offered = [file for file in files if self._is_of_this_release(file)]
            if place.is_index and not offered and not place.url.startswith("file:"):
                self._problems.append(f"{describe_place(place.url)} does not have this version")
            yield offered

    def _awaits_a_file(self) -> bool:
        """Tell whether the lock has a file that has not turned up, and that may be the wheel."""
        if not self._names_its_files:
            return not self._unseen <= self._ruled_out
        unseen_files = [file for file in self._locked_files if self._unseen.intersection(file.hashes)]
        return any(self._rank(file) for file in unseen_files)

    def _is_of_this_release(self, file: LockedFile) -> bool:
        """Tell whether a file in an index is named for this project and version."""
        public_version = self._wanted.version.partition("+")[0]
        if is_sdist(file.name):
            return canonical_name(_SUFFIX.sub("", file.name)) == canonical_name(
                f"{self._project}-{public_version}"
            )
        try:
            project, version, _build, _tags = parse_wheel_filename(file.name)
        except ValueError:
            return False
        return project == self._project and same_version(version.public, public_version)

    def _may_be_the_sdist(self, file: LockedFile) -> bool:
        return not self._names_its_files and is_sdist(file.name) and self._may_be_unseen(file)

    def _may_be_unseen(self, file: LockedFile) -> bool:
        """Tell whether a file may be a locked one that has not turned up, by the hashes that it claims."""
        algorithms = {algorithm for algorithm, _ in self._hashes}
        comparable = [claimed for claimed in file.hashes if claimed[0] in algorithms]
        if comparable:
            return not self._unseen.isdisjoint(comparable)
        return bool(self._unseen)

    def _rank(self, file: LockedFile) -> _Rank | None:
        """Rank a file by its name, or return None if it cannot be the wheel that was installed.

        Tools that rename a wheel often leave its WHEEL file alone, so the two need not have the same tags.
        """
        if is_sdist(file.name):
            return None
        try:
            _project, version, _build, parsed_tags = parse_wheel_filename(file.name)
        except ValueError:
            return _UNNAMED
        tags = set(map(str, parsed_tags))
        shares_no_tag = tags.isdisjoint(self._wanted.tags)
        if shares_no_tag and not any(map(self._wanted.platform.may_install, tags)):
            return None
        has_other_version = not same_version(str(version), self._wanted.version)
        return _Rank(has_other_version, tags != self._wanted.tags, shares_no_tag)

    def _fetch_best(self, files: Sequence[LockedFile]) -> str | None:
        """Download the likeliest files until one is the wheel, and return its location."""
        ranked = []
        for file in files:
            rank = self._rank(file)
            if rank is not None:
                ranked.append((rank, file))
            elif self._hashes.intersection(file.hashes):
                self._ruled_out.update(file.hashes)
                if not is_sdist(file.name):
                    self._has_seen_a_wheel = True
        fetched = None
        for rank, file in sorted(ranked):
            # Builds may share their version and their tags, and only the check can choose between those.
            if fetched and rank != _EXACT:
                break
            if self._may_be_unseen(file):
                fetched = self._fetch(file) or fetched
            elif rank == _EXACT and self._hashes.isdisjoint(file.hashes):
                place = describe_place(file.location)
                self._problems.append(f"{place} lists {file.name} with a hash that is not in the lock")
        return fetched

    def _fetch(self, file: LockedFile) -> str | None:
        """Download one file. Return its location if it is the wheel, and note any problem."""
        name = file.name
        identity = wheel_identity(name)
        if not is_sdist(name) and (identity is None or identity.name != self._project):
            # A later run looks for the wheel under its project's name.
            tag = min(self._wanted.tags, default="py3-none-any")
            name = f"{self._project.replace('-', '_')}-{self._wanted.version}-{tag}.whl"
        try:
            added = self._tools.client.download(file.location, partial(self._receive, name), self._stop)
        except DownloadError as error:
            self._problems.append(str(error))
            return None
        if added is None:
            place = describe_place(file.location)
            self._problems.append(f"{place} sent a {name} whose hash is not in the lock, so it was not kept")
            return None
        location, hashes = added
        return location if self._note_and_match(location, hashes) else None

    def _receive(self, name: str, chunks: Iterable[bytes]) -> tuple[str, set[Hash]] | None:
        return self._tools.folders.add(name, self._hashes, self._with_progress(chunks))

    def _with_progress(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the chunks, and keep the progress callback informed while a large file arrives."""
        for chunk in chunks:
            self._tools.meter.advance(0)
            yield chunk

    def _note_and_match(self, location: str, hashes: set[Hash]) -> bool:
        """Note that a locked file has turned up, and tell whether it has the installed version and tags."""
        self._unseen -= hashes
        build = read_build(location)
        if build is None:
            return False
        self._has_seen_a_wheel = True
        has_the_tags = not self._wanted.tags or build.tags == self._wanted.tags
        return has_the_tags and same_version(build.version, self._wanted.version)

    def _report_fetched(self, location: str) -> FetchedWheel:
        """Return the result for a wheel that was downloaded, which says where any wheel in its way went."""
        folder = self._tools.folders.moved_to.get(location)
        message = f"replaces another wheel of that name, which is now in {folder}" if folder else ""
        return self._result("fetched", location, message)

    def _explain_absence(self) -> FetchedWheel:
        """Return the result for a wheel that did not turn up. It failed if the lock may still have it."""
        tags = ", ".join(sorted(self._wanted.tags)) or "its platform"
        if self._awaits_a_file():
            problems = "; ".join(dict.fromkeys(self._problems))
            reason = problems or f"no index has a wheel for {tags} with a hash that is in the lock"
            return self._result("failed", message=f"could not be fetched: {reason}")
        if self._names_its_files or self._has_seen_a_wheel:
            message = f"has no locked wheel for {tags}, so it was built from source or came from elsewhere"
        else:
            message = "is built from an sdist, which is kept in --wheels to show that the lock has no wheel"
        return self._result("no-wheel", message=message)

    def _result(self, status: FetchStatus, location: str | None = None, message: str = "") -> FetchedWheel:
        return FetchedWheel(self._wanted.name, self._wanted.version, status, location, message)
