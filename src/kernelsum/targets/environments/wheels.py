"""`--wheels` and `--lock`: find each distribution's original wheel, or say why there is none."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import NamedTuple

from kernelsum import locks
from kernelsum.core import limits, paths, shell
from kernelsum.core.findings import Finding, FindingKind
from kernelsum.core.shell import Remedy
from kernelsum.errors import LimitError, TargetError, UsageError
from kernelsum.formats.record import canonical_name
from kernelsum.system import threads
from kernelsum.targets import archive
from kernelsum.targets.environments import originals
from kernelsum.targets.environments.originals import Original
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.named import Loaded
from kernelsum.targets.target import Context
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.folder import FolderTree

_TAG = re.compile(rb"^Tag:[ \t]*(\S+)", re.M)


class Wheel(NamedTuple):
    folder: Tree
    path: str

    @property
    def label(self) -> str:
        return os.path.join(self.folder.location, paths.to_native(self.path))


class _Attempt(NamedTuple):
    """What came of a wheel: it fits and is accepted, or it fits and `refusal` says what is wrong."""

    original: Original | None
    refusal: str | None


class Wheelhouse:
    def __init__(self, context: Context) -> None:
        self._context = context
        # File names only say where to look first.
        self._by_file_name: dict[str, list[Wheel]] = defaultdict(list)
        for folder in map(FolderTree, context.settings.wheels):
            if folder.node("") not in FOLDERS:
                raise UsageError(f"--wheels {folder.location} is not a folder")
            for path, node in sorted(folder.list([""], deep=True).nodes.items()):
                if node is Node.FILE and archive.is_wheel(path):
                    self._by_file_name[_project(paths.base_name(path))].append(Wheel(folder, path))
        self._locked: dict[str, list[locks.LockedPackage]] = defaultdict(list)
        for package in (package for lock in context.policy.locks for package in lock.packages):
            self._locked[package.name].append(package)

    def match(self, site: Site, installed: Sequence[Distribution]) -> dict[str, Original | Finding]:
        """For each dist-info, on all cores, since every wheel is hashed whole."""
        read = site.tree.read([f"{each.info}/WHEEL" for each in installed], limits.SIGNATURE_BYTES)
        tags = {paths.parent(path): _tags(data) for path, data in read}
        attempts: dict[str, list[_Attempt]] = {}
        pending, engine = list(installed), self._context.engine

        def work(stop: threading.Event) -> None:
            for each in threads.drain(pending, stop):
                attempts[each.info] = self._try(
                    self._by_file_name.get(canonical_name(each.name), ()), each, tags
                )
                engine.meter.advance(1)

        engine.meter.start("reading wheels", len(pending))
        threads.run(work, min(engine.jobs, len(pending)))
        for each in installed:
            if not each.is_editable and all(attempt.refusal for attempt in attempts[each.info]):
                attempts[each.info] += self._try(
                    self._misnamed.get(canonical_name(each.name), ()), each, tags
                )
        return {each.info: self._choose(each, attempts[each.info]) for each in installed}

    @cached_property
    def _misnamed(self) -> dict[str, list[Wheel]]:
        found = defaultdict(list)
        for project, wheels in self._by_file_name.items():
            for wheel in wheels:
                with suppress(TargetError, LimitError), closing((loaded := self._open(wheel)).home):
                    if (name := _project(loaded.placed.label)) != project:
                        found[name].append(wheel)
        return found

    def _open(self, wheel: Wheel) -> Loaded:
        target = archive.archive_target(wheel.folder, wheel.path, wheel.label, self._context.engine)
        return Loaded(target.outermost[0], target.tree)

    def _try(
        self, wheels: Iterable[Wheel], installed: Distribution, tags: dict[str, set[bytes]]
    ) -> list[_Attempt]:
        attempts = []
        for wheel in wheels:
            try:
                loaded = self._open(wheel)
                with closing(loaded.home):
                    if _fits(loaded, installed, tags[installed.info]):
                        original = originals.take(loaded, wheel.label, self._context.policy)
                        refusal = original.record.trust.refusal if original.record.trust else "cannot be read"
                        attempts.append(_Attempt(original, refusal and f"{wheel.label} {refusal}"))
            except (TargetError, LimitError) as error:
                if f"-{installed.version}-" in paths.base_name(wheel.path):
                    attempts.append(_Attempt(None, str(error)))
        return attempts

    def _choose(self, installed: Distribution, attempts: Sequence[_Attempt]) -> Original | Finding:
        if accepted := [original for original, refusal in attempts if original and not refusal]:
            # Two builds may share a name, a version and tags.
            rows = {e.digest for e in installed.record.files} if installed.record and accepted[1:] else set()
            return max(
                accepted,
                key=lambda each: len(rows.intersection(e.digest for e in each.record.manifest.files)),
            )
        own = (installed.record.label,) if installed.record else ()
        if self._context.policy.locks and (unlocked := self._unlocked(installed, own)):
            return unlocked
        fetch = self._fetch(installed)
        if not attempts:
            message = "has no wheel of its version and platform in --wheels"
            return Finding("unverified", installed.info, message, own, remedy=fetch)
        kind: FindingKind = "untrusted" if self._context.policy.asks_anything else "unverified"
        message = f"has no wheel that can be used: {attempts[0].refusal}"
        return Finding(
            kind,
            installed.info,
            message,
            own,
            remedy=Remedy(f"Delete that wheel. {fetch.advice}", fetch.commands),
        )

    def _unlocked(self, installed: Distribution, own: tuple[str, ...]) -> Finding | None:
        entries = self._locked.get(canonical_name(installed.name), [])
        version = installed.version or ""
        # A requirement without a local version takes a wheel with any.
        spellings = (version, version.partition("+")[0])
        same = [
            e for e in entries if not e.version or any(locks.same_version(e.version, v) for v in spellings)
        ]
        if any(entry.hashes for entry in same):
            return None
        if same:
            remedy = Remedy("Install it from a wheel that is in --wheels and has a --pin, or waive it.")
            return Finding(
                "unlocked", installed.info, "is locked without the hash of a wheel", own, remedy=remedy
            )
        remedy = Remedy("Install the environment from the lock again, or update the lock.")
        if entries:
            locked = " or ".join(sorted({str(entry.version) for entry in entries}))
            message = f"is version {version}, and the lock has {locked}"
            return Finding("unlocked", installed.info, message, own, cause="other-version", remedy=remedy)
        return Finding("unlocked", installed.info, "is installed, and is not in the lock", own, remedy=remedy)

    def _fetch(self, installed: Distribution) -> Remedy:
        words = [
            "pip",
            "download",
            "--no-deps",
            "--only-binary=:all:",
            f"--dest={self._context.settings.wheels[0]}",
        ]
        commands = (shell.Command(tuple(words), (installed.requirement,)),) if installed.requirement else ()
        return Remedy("Download the wheel that was installed, on the same platform.", commands)


def absent(context: Context, is_installed: Callable[[str], bool]) -> list[Finding]:
    """What a lock says must be there, and is not."""
    required = {p.name: p for lock in context.policy.locks for p in lock.packages if p.is_required}
    remedy = Remedy("Install the environment from the lock again.")
    return [
        Finding(
            "missing",
            f"{'-'.join(filter(None, package[:2]))}.dist-info",
            "is locked, and is not installed",
            remedy=remedy,
        )
        for name, package in required.items()
        if not is_installed(name)
    ]


def _project(name: str) -> str:
    return canonical_name(name.partition("-")[0])


def _tags(data: bytes | OSError) -> set[bytes]:
    return set(_TAG.findall(data)) if isinstance(data, bytes) else set()


def _fits(loaded: Loaded, installed: Distribution, tags: set[bytes]) -> bool:
    """Whether it is this release, for this platform. With no tags left to tell, any platform will do."""
    name, version, *_ = loaded.placed.manifest.provenance
    if canonical_name(name or "") != canonical_name(installed.name):
        return False
    ((_, data),) = loaded.home.read([f"{paths.parent(loaded.placed.label)}/WHEEL"], limits.SIGNATURE_BYTES)
    return locks.same_version(version or "", installed.version or "") and (not tags or _tags(data) == tags)
