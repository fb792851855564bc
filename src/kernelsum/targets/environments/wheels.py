"""Find each distribution's original wheel, or say why there is none."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

from kernelsum.core import limits, paths, shell
from kernelsum.core.findings import Finding, FindingKind
from kernelsum.core.shell import Remedy
from kernelsum.errors import LimitError, TargetError, UsageError
from kernelsum.formats.record import canonical_name, name_and_version
from kernelsum.locks.model import Hash, LockedFile, is_sdist
from kernelsum.settings import CONFIG_FILE_NAME, Settings
from kernelsum.system import threads
from kernelsum.targets import archive, named
from kernelsum.targets.environments import locked, originals, platforms
from kernelsum.targets.environments.originals import Original
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.named import LoadedManifest
from kernelsum.targets.target import Context
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.folder import FolderTree

_WHEEL_MEMBER = re.compile(r"[^/]+\.dist-info/WHEEL")
# A process in a container has its environment at a path that means another folder here, or none.
_FETCH_FOR_IMAGE = (
    "Download the locked wheels with `kernelsum fetch`, and give it the process's image with --image."
)
_FETCH_ADVICE = (
    "Let kernelsum download the locked wheels. If the lock has none for this platform, put the wheel that "
    "you built in --wheels, and give its --pin."
)

# For each dist-info, its wheel or the error that says why there is none.
Matches = dict[str, Original | Finding]


class _WheelFile(NamedTuple):
    """A wheel, or an sdist, in one of the `--wheels` folders."""

    folder: Tree
    path: str

    @property
    def label(self) -> str:
        return os.path.join(self.folder.location, paths.to_native(self.path))


class Build(NamedTuple):
    """What tells one wheel of a project from another, as the wheel's own dist-info gives it."""

    version: str
    tags: set[str]


class _Attempt(NamedTuple):
    """A wheel that seems to be a distribution's. It is accepted unless `refusal` says what is wrong."""

    original: Original | None
    refusal: str | None


class Wheelhouse:
    """The wheels in the `--wheels` folders, and what the locks say of them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        # A file's name only says where to look first. Its content decides.
        self._by_file_name: dict[str, list[_WheelFile]] = defaultdict(list)
        self._sdists: list[_WheelFile] = []
        for folder in map(FolderTree, context.settings.wheels):
            if folder.node("") not in FOLDERS:
                raise UsageError(f"--wheels {folder.location} is not a folder")
            for path, node in sorted(folder.list([""], deep=True).nodes.items()):
                if node is Node.FILE and archive.is_wheel(path):
                    project = archive.project_name(paths.base_name(path))
                    self._by_file_name[project].append(_WheelFile(folder, path))
                elif node is Node.FILE and is_sdist(path):
                    self._sdists.append(_WheelFile(folder, path))
        self._locked = locked.LockedPackages(context.policy.locks)

    def match(self, site: Site, distributions: Sequence[Distribution]) -> Matches:
        """Find the wheel of each distribution. All cores are used, since every wheel is hashed whole."""
        engine = self._context.engine
        tags = platforms.installed_tags(site, distributions)
        attempts: dict[str, list[_Attempt]] = {}
        pending = list(distributions)

        def try_pending(stop: threading.Event) -> None:
            for distribution in threads.drain(pending, stop):
                attempts[distribution.info_path] = self._try_wheels(self._by_file_name, distribution, tags)
                engine.meter.advance(1)

        engine.meter.start("reading wheels", len(pending))
        threads.run(try_pending, min(engine.jobs, len(pending)))
        matches: Matches = {}
        for distribution in distributions:
            tried = attempts[distribution.info_path]
            if not distribution.is_editable and all(attempt.refusal for attempt in tried):
                tried += self._try_wheels(self._misnamed, distribution, tags)
            matches[distribution.info_path] = self._choose(site, distribution, tried)
        return matches

    @cached_property
    def _misnamed(self) -> dict[str, list[_WheelFile]]:
        """Open every wheel, and return those whose file names another project, by their true project."""
        misnamed = defaultdict(list)
        for named_project, wheels in self._by_file_name.items():
            for wheel in wheels:
                try:
                    loaded = self._open(wheel)
                except TargetError, LimitError:
                    continue
                with closing(loaded.home):
                    true_project = archive.project_name(loaded.placed.label)
                if true_project != named_project:
                    misnamed[true_project].append(wheel)
        return misnamed

    def _open(self, wheel: _WheelFile) -> LoadedManifest:
        target = archive.open_archive_target(wheel.folder, wheel.path, wheel.label, self._context.engine)
        return LoadedManifest(target.outermost[0], target.tree)

    def _try_wheels(
        self,
        by_project: Mapping[str, list[_WheelFile]],
        distribution: Distribution,
        tags: Mapping[str, set[str]],
    ) -> list[_Attempt]:
        """Read and authenticate each wheel of a distribution's project that has its version and platform."""
        attempts = []
        for wheel in by_project.get(canonical_name(distribution.name), ()):
            try:
                loaded = self._open(wheel)
                with closing(loaded.home):
                    if _is_wheel_of(loaded, distribution, tags[distribution.info_path]):
                        attempts.append(self._authenticate(loaded, wheel.label))
            except (TargetError, LimitError) as error:
                # Only its file name can show that a damaged wheel was meant for this version.
                if f"-{distribution.version}-" in paths.base_name(wheel.path):
                    attempts.append(_Attempt(None, str(error)))
        return attempts

    def _authenticate(self, loaded: LoadedManifest, label: str) -> _Attempt:
        original = originals.read_original(loaded, label, self._context.policy)
        trust = original.record.trust
        if trust is None:
            return _Attempt(original, f"{label} cannot be read")
        if trust.refusal:
            return _Attempt(original, f"{label} {trust.refusal}")
        return _Attempt(original, None)

    def _choose(
        self, site: Site, distribution: Distribution, attempts: Sequence[_Attempt]
    ) -> Original | Finding:
        """Return the best accepted wheel, or else the error that says why there is none."""
        unlocked = self._locked.report_unlocked(distribution) if self._context.policy.locks else None
        # No wheel describes the source that an editable install runs.
        if unlocked and distribution.is_editable:
            return unlocked
        accepted = [attempt.original for attempt in attempts if attempt.original and not attempt.refusal]
        if accepted:
            return _closest_build(distribution, accepted)
        if unlocked:
            return unlocked
        if self._locks_only_sdists(distribution):
            return locked.report_built(distribution, "sdist")
        path, labels = distribution.info_path, distribution.record_labels
        download = self._download_remedy(site, distribution)
        if not attempts:
            message = "has no wheel of its version and platform in --wheels"
            return Finding("unverified", path, message, labels, remedy=download)
        kind: FindingKind = "untrusted" if self._context.policy.has_requirements else "unverified"
        message = f"has no wheel that can be used: {attempts[0].refusal}"
        remedy = Remedy(f"Move that wheel out of --wheels. {download.advice}", download.commands)
        return Finding(kind, path, message, labels, remedy=remedy)

    def _locks_only_sdists(self, distribution: Distribution) -> bool:
        """Tell whether every hash that the locks have for a distribution is that of an sdist in `--wheels`.

        Requirements files and Pipfile.lock do not name their files, so only the file itself can show that.
        """
        files: list[LockedFile] = []
        for entry in self._locked.entries_for(distribution):
            files += entry.wheels
        if not files or any(file.name for file in files):
            return False
        return all(self._sdist_hashes.issuperset(file.hashes) for file in files)

    @cached_property
    def _sdist_hashes(self) -> set[Hash]:
        """Hash the archives of source code in `--wheels`. A wheel that was renamed is none of them."""
        hashes: set[Hash] = set()
        for folder, path in self._sdists:
            if read_build(str(folder.locate(path))) is None:
                measured = folder.measure({path: self._locked.algorithms}, self._context.engine)
                for hashed in measured.hashed.values():
                    hashes.update(hashed.digests.items())
        return hashes

    def _download_remedy(self, site: Site, distribution: Distribution) -> Remedy:
        settings = self._context.settings
        if settings.lock and settings.pid and site.tree.locate("") is None:
            return Remedy(_FETCH_FOR_IMAGE)
        if settings.lock:
            return Remedy(_FETCH_ADVICE, (_fetch_command(site, settings),))
        advice = "Download the wheel that was installed, on the same platform."
        if distribution.requirement is None:
            return Remedy(advice)
        words = ("pip", "download", "--no-deps", "--only-binary=:all:", f"--dest={settings.wheels[0]}")
        return Remedy(advice, (shell.Command(words, (distribution.requirement,)),))


def _fetch_command(site: Site, settings: Settings) -> shell.Command:
    """Return the `kernelsum fetch` that fills `--wheels` for a run."""
    words = ["kernelsum", "fetch"]
    if settings.image:
        words.append(f"--image={settings.image}")
    if settings.env:
        words.append(f"--env={settings.env}")
    elif not settings.image:
        words.append(f"--env={site.tree.locate('')}")
    words += [f"--dist={name}" for name in settings.dist]
    words += [f"--lock={location}" for location in settings.lock]
    words += [f"--wheels={location}" for location in settings.wheels]
    if settings.index_url:
        # The URL may hold a password, so the command reads it from where this run did.
        words.append(f"--config={settings.config or CONFIG_FILE_NAME}")
    return shell.command(*words)


def read_build(location: str) -> Build | None:
    """Return the version and tags of a wheel on this machine, or None if the file is no wheel."""
    # zipfile is slow to import, and a run that has all its wheels never gets here.
    import zipfile

    try:
        with zipfile.ZipFile(location) as wheel:
            for member in wheel.namelist():
                if _WHEEL_MEMBER.fullmatch(member):
                    with wheel.open(member) as file:
                        tags = platforms.parse_tags(file.read(limits.SIGNATURE_BYTES))
                    _, version = name_and_version(paths.parent(member))
                    return Build(version or "", tags)
    except Exception:
        # zipfile and its decompressors have no common error for a damaged archive.
        return None
    return None


def match_named_wheel(location: str, versions: Sequence[Distribution], context: Context) -> Matches:
    """Match the wheel that `--manifest` names with the installed versions of one distribution."""
    loaded = named.load(FolderTree, location, context.engine)
    with closing(loaded.home):
        manifest = loaded.placed.manifest
        name, version = manifest.provenance.name, manifest.provenance.version
        if manifest.format != "record":
            raise UsageError(f"with --dist, --manifest takes the original wheel, and {location} is none")
        if name and not versions[0].has_name(name):
            raise UsageError(
                f"{location} is a wheel of {name}, not of {versions[0].name}; name the right wheel"
            )
        original = originals.read_original(loaded, location, context.policy)
    matches: Matches = {}
    for distribution in versions:
        if not version or distribution.has_version(version):
            matches[distribution.info_path] = original
        else:
            matches[distribution.info_path] = Finding(
                "modified",
                distribution.info_path,
                f"is version {distribution.version}, and {location} is {version}",
                distribution.record_labels,
                cause="other-version",
                remedy=Remedy("Install that wheel, or name the wheel of the installed version."),
            )
    return matches


def _is_wheel_of(loaded: LoadedManifest, distribution: Distribution, installed_tags: set[str]) -> bool:
    """Tell whether a wheel has a distribution's name, version and platform."""
    provenance = loaded.placed.manifest.provenance
    if not distribution.has_name(provenance.name or ""):
        return False
    dist_info = paths.parent(loaded.placed.label)
    [(_, data)] = loaded.home.read([f"{dist_info}/WHEEL"], limits.SIGNATURE_BYTES)
    # If the installation no longer has its tags, any platform will do.
    is_same_platform = not installed_tags or platforms.parse_tags(data) == installed_tags
    return is_same_platform and distribution.has_version(provenance.version or "")


def _closest_build(distribution: Distribution, builds: Sequence[Original]) -> Original:
    """Return the wheel that shares most digests with the record. Builds may share a version and tags."""
    if len(builds) == 1 or distribution.record is None:
        return builds[0]
    installed = {entry.digest for entry in distribution.record.files}

    def count_shared(build: Original) -> int:
        return len(installed.intersection(entry.digest for entry in build.record.manifest.files))

    return max(builds, key=count_shared)
