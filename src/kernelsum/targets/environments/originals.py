"""A distribution against the wheel that it came from, which its installer cannot have rewritten."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import digests, limits, paths
from kernelsum.core.findings import Finding, uncovered
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import TargetError, reason
from kernelsum.formats import record
from kernelsum.targets import manifests, named
from kernelsum.targets.environments import launchers
from kernelsum.targets.environments.launchers import EntryPoints
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import Loaded
from kernelsum.trust.policy import Policy

_PYTHON_SCRIPT = b"#!python"


class Original(NamedTuple):
    """All that is needed of a wheel, so that it can be closed."""

    record: PlacedManifest
    entry_points: EntryPoints
    # The members that start with `#!python`, and those that are executable.
    scripts: Mapping[str, bytes]
    executables: Sequence[str]


def take(loaded: Loaded, label: str, policy: Policy) -> Original:
    placed, wheel = loaded
    rows = {entry.path: entry for entry in placed.manifest.files} if wheel.container else {}
    listed = [path for path in rows if (data := record.data_path(path)) and data[0] == "scripts"]
    wanted = [path for path, head in wheel.read(listed, len(_PYTHON_SCRIPT)) if head == _PYTHON_SCRIPT]
    declaration = paths.join(paths.parent(placed.label), launchers.ENTRY_POINTS)
    members = {}
    for path, content in wheel.read(wanted + [declaration] * (declaration in rows), limits.MANIFEST_BYTES):
        if isinstance(content, OSError):
            raise TargetError(f"cannot read {path} of {label}: {reason(content)}")
        # A member counts only if the RECORD, which may be all that was authenticated, vouches for it.
        _, algorithm, digest, _, _ = rows[path]
        if algorithm not in digests.STRONG or digests.compute(algorithm, content) != digest:
            raise TargetError(f"{path} of {label} does not match its RECORD; download the wheel again")
        members[path] = content
    return Original(
        named.detached(loaded, label, policy),
        launchers.declared(members.pop(declaration)) if declaration in members else {},
        members,
        [path for path, status in wheel.status(rows).items() if status.is_executable],
    )


def hold(
    site: Site, pairs: Sequence[tuple[Distribution, Original]]
) -> tuple[list[Distribution], list[Finding]]:
    """Each distribution with its wheel's RECORD placed in the site, and the faults that no digest shows."""
    scheme, tree = site.scheme, site.tree
    plans = [_Plan(scheme, installed, original) for installed, original in pairs]
    read = tree.read({path for plan in plans for path in (*plan.scripts, *plan.launchers)}, launchers.LONGEST)
    heads = {path: data for path, data in read if isinstance(data, bytes)}
    statuses = tree.status(path for plan in plans for path in plan.executables)
    held = []
    notes: list[Finding] = []
    for (installed, _), plan in zip(pairs, plans, strict=True):
        placed = plan.placed._replace(files=plan.files(heads))
        held.append(installed._replace(original=placed))
        message = "is executable in the wheel, and not here"
        notes += [
            Finding("modified", path, message, (placed.label,), cause="not-executable")
            for path in plan.executables
            if path in statuses and statuses[path].is_executable is False
        ]
        notes += _faults_of_the_record(installed, plan)
    return held, notes


class _Plan:
    """Where a wheel's members lie once they are installed."""

    def __init__(self, scheme: Scheme, installed: Distribution, original: Original) -> None:
        self._scheme = scheme
        self._rows = [entry.path for entry in installed.record.files] if installed.record else []
        self.placed = manifests.place_entries(original.record, scheme.tree, self._destination)
        self.scripts = {self._destination(path) or "": data for path, data in original.scripts.items()}
        # virtualenv unpacks the wheels that it seeds without their modes.
        is_seeded = "virtualenv" in scheme.configuration and any(
            p.endswith(".virtualenv") for p in self._rows
        )
        self.executables = (
            [] if is_seeded else list(filter(None, map(self._destination, original.executables)))
        )
        names = {paths.base_name(path) for path in self._rows if paths.parent(path) == scheme.scripts}
        if not scheme.scripts.endswith("Scripts"):
            names.update(name for name in original.entry_points if not launchers.is_optional(name))
        self.launchers = {
            f"{scheme.scripts}/{name}": entry_point
            for name in names
            if paths.is_normal(name)
            and (entry_point := launchers.entry_point_of(name, original.entry_points))
        }

    def _destination(self, path: str) -> str | None:
        scheme = self._scheme
        part, name = record.data_path(path) or ("", path)
        if part == "headers":
            # Installers disagree on the folder, so the installed RECORD says which one was used.
            place = re.compile(rf"(?:\.\./)*[Ii]nclude/(?:.+/)?{re.escape(name)}")
            used = min(filter(place.fullmatch, self._rows), key=len, default=None)
            return used or scheme.from_prefix(f"include/{name}")
        if part == "scripts":
            return f"{scheme.scripts}/{name}"
        return scheme.from_prefix(name) if part == "data" else scheme.from_site(name)

    def files(self, heads: Mapping[str, bytes]) -> list[FileDigest]:
        """With a claim for each launcher and script that is right whatever first line it was given."""
        expected = {
            path: content
            for path, script in self.scripts.items()
            if (content := launchers.as_installed(script, heads.get(path, b"")))
        }
        shipped = {entry.path for entry in self.placed.files} if self.launchers else set()
        bare = []
        for path, entry_point in self.launchers.items():
            if launchers.only_calls(heads.get(path, b""), entry_point):
                expected[path] = heads[path]
            elif path.endswith(".exe"):
                bare.append(FileDigest(path, None, None))
            elif path not in shipped:
                expected[path] = launchers.plainest(entry_point)
        made = [
            FileDigest(p, "sha256", digests.compute("sha256", d), None, "urlsafe")
            for p, d in expected.items()
        ]
        return [entry for entry in self.placed.files if entry.path not in expected] + made + bare


def _faults_of_the_record(installed: Distribution, plan: _Plan) -> Sequence[Finding]:
    """A run without the wheel would report these, and one with it must not be laxer."""
    own, path = (plan.placed.label,), f"{installed.info}/{record.FILE_NAME}"
    if installed.record is None:
        return [uncovered(path, "is absent, so no installer can remove the distribution", "unverified", own)]
    if (
        problem := installed.record.failure.message
        if installed.record.failure
        else installed.record.manifest.problem
    ):
        return [Finding("malformed", path, problem, own)]
    shipped = {entry.path: entry for entry in plan.placed.files if entry.digest}
    message = "has another digest in the installed RECORD than in the wheel"
    return [
        Finding("modified", path, message, own)
        for path, algorithm, digest, _, _ in installed.record.files
        if (theirs := shipped.get(path)) and theirs.digest != digest and theirs.algorithm == algorithm
        if not (path in plan.scripts or path in plan.launchers or paths.match_cache(path))
    ]
