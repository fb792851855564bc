"""Check a distribution against the wheel that it came from, which its installer cannot have rewritten."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import digests, limits, paths
from kernelsum.core.findings import Finding, uncovered
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import TargetError, describe_error
from kernelsum.formats import record
from kernelsum.targets import manifests, named
from kernelsum.targets.environments import launchers
from kernelsum.targets.environments.launchers import EntryPoint, EntryPoints
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import LoadedManifest
from kernelsum.trees.base import Tree
from kernelsum.trust.policy import Policy

_PYTHON_SHEBANG = b"#!python"


class Original(NamedTuple):
    """All that is needed of a distribution's original wheel, so that the wheel can be closed."""

    record: PlacedManifest
    entry_points: EntryPoints
    # The content of each script that starts with `#!python`.
    scripts: Mapping[str, bytes]
    executables: Sequence[str]


def read_original(loaded: LoadedManifest, label: str, policy: Policy) -> Original:
    """Read and authenticate what is needed of an open wheel. A RECORD alone has no members to read."""
    placed, wheel = loaded
    rows = {entry.path: entry for entry in placed.manifest.files} if wheel.container else {}
    heads = wheel.read([path for path in rows if _is_script(path)], len(_PYTHON_SHEBANG))
    wanted = [path for path, head in heads if head == _PYTHON_SHEBANG]
    entry_points_path = paths.join(paths.parent(placed.label), launchers.ENTRY_POINTS)
    if entry_points_path in rows:
        wanted.append(entry_points_path)
    members = _read_verified_members(wheel, wanted, rows, label)
    wheel_record = named.authenticate_and_detach(loaded, label, policy)
    entry_points: EntryPoints = {}
    if entry_points_path in members:
        entry_points = launchers.parse_entry_points(members.pop(entry_points_path))
    executables = [path for path, status in wheel.status(rows).items() if status.is_executable]
    return Original(wheel_record, entry_points, members, executables)


def _is_script(member: str) -> bool:
    data_path = record.split_data_path(member)
    return data_path is not None and data_path[0] == "scripts"


def _read_verified_members(
    wheel: Tree, wanted: Sequence[str], rows: Mapping[str, FileDigest], label: str
) -> dict[str, bytes]:
    """Read members and check them against the RECORD, which may be all that was authenticated."""
    members = {}
    for path, content in wheel.read(wanted, limits.MANIFEST_BYTES):
        if isinstance(content, OSError):
            raise TargetError(f"cannot read {path} of {label}: {describe_error(content)}")
        row = rows[path]
        if row.algorithm not in digests.STRONG or digests.compute(row.algorithm, content) != row.digest:
            raise TargetError(f"{path} of {label} does not match its RECORD; download the wheel again")
        members[path] = content
    return members


def place_in_site(
    site: Site, pairs: Sequence[tuple[Distribution, Original]]
) -> tuple[list[Distribution], list[Finding]]:
    """Give each distribution its wheel's RECORD at installed paths. Report faults that no digest shows."""
    wheels = [_InstalledWheel(site.scheme, distribution, original) for distribution, original in pairs]
    # Ask the tree once for all the wheels, since each request may cost a pass through an image.
    generated: set[str] = set()
    executables: list[str] = []
    for wheel in wheels:
        generated.update(wheel.scripts, wheel.launchers)
        executables += wheel.executables
    heads = {
        path: data for path, data in site.tree.read(generated, launchers.MAX_BYTES) if isinstance(data, bytes)
    }
    # `is_executable` is None where the tree cannot tell.
    statuses = site.tree.status(executables)
    not_executable = {path for path, status in statuses.items() if status.is_executable is False}

    distributions = []
    findings = []
    message = "is executable in the wheel, and not here"
    for wheel in wheels:
        distributions.append(wheel.distribution.checked_against(wheel.expected_record(heads)))
        for path in wheel.executables:
            if path in not_executable:
                findings.append(Finding("modified", path, message, wheel.labels, cause="not-executable"))
        findings += wheel.check_installed_record()
    return distributions, findings


class _InstalledWheel:
    """A wheel's members and launchers, at the paths where an installer puts them."""

    def __init__(self, scheme: Scheme, distribution: Distribution, original: Original) -> None:
        self.distribution = distribution
        self._scheme = scheme
        self._installed_paths: list[str] = []
        if distribution.record:
            self._installed_paths = [entry.path for entry in distribution.record.files]
        self._record = manifests.place_entries(original.record, scheme.tree, self._destination)
        self.labels = (self._record.label,)
        self.scripts = {self._destination(path) or "": data for path, data in original.scripts.items()}
        self.launchers = self._find_launchers(original.entry_points)
        self.executables: list[str] = []
        # virtualenv unpacks the wheels that it seeds without their modes.
        if not self._was_seeded():
            self.executables = list(filter(None, map(self._destination, original.executables)))

    def expected_record(self, heads: Mapping[str, bytes]) -> PlacedManifest:
        """Return the wheel's RECORD, with rows for the scripts and launchers that the installer wrote.

        `heads` has the start of each such file. A row allows any `#!` line that an installer may write.
        """
        contents = {}
        for path, script in self.scripts.items():
            content = launchers.with_installed_shebang(script, heads.get(path, b""))
            if content:
                contents[path] = content
        shipped = {entry.path for entry in self._record.files} if self.launchers else set()
        windows_launchers = []
        for path, entry_point in self.launchers.items():
            if launchers.only_calls(heads.get(path, b""), entry_point):
                contents[path] = heads[path]
            elif path.endswith(".exe"):
                windows_launchers.append(FileDigest(path, None, None))
            elif path not in shipped:
                contents[path] = launchers.simplest_launcher(entry_point)
        rows = [entry for entry in self._record.files if entry.path not in contents]
        for path, content in contents.items():
            rows.append(FileDigest(path, "sha256", digests.compute("sha256", content), spelling="urlsafe"))
        return self._record._replace(files=rows + windows_launchers)

    def check_installed_record(self) -> list[Finding]:
        """Report faults of the installer's RECORD, which a run without the wheel would report too."""
        installed = self.distribution.record
        record_path = f"{self.distribution.info_path}/{record.FILE_NAME}"
        if installed is None:
            message = "is absent, so no installer can remove the distribution"
            return [uncovered(record_path, message, "unverified", self.labels)]
        problem = installed.failure.message if installed.failure else installed.manifest.problem
        if problem:
            return [Finding("malformed", record_path, problem, self.labels)]
        shipped = {entry.path: entry for entry in self._record.files if entry.digest}
        message = "has another digest in the installed RECORD than in the wheel"
        findings = []
        for row in installed.files:
            wheel_row = shipped.get(row.path)
            if wheel_row is None or wheel_row.digest == row.digest or wheel_row.algorithm != row.algorithm:
                continue
            is_rewritten = (
                row.path in self.scripts or row.path in self.launchers or paths.match_cache(row.path)
            )
            if not is_rewritten:
                findings.append(Finding("modified", row.path, message, self.labels))
        return findings

    def _destination(self, member: str) -> str | None:
        """Return where a member is installed, or None if that would be outside the prefix."""
        scheme = self._scheme
        category, name = record.split_data_path(member) or ("", member)
        if category == "headers":
            # Installers disagree on the folder, so the installed RECORD says which one was used.
            pattern = re.compile(rf"(?:\.\./)*[Ii]nclude/(?:.+/)?{re.escape(name)}")
            installed_at = min(filter(pattern.fullmatch, self._installed_paths), key=len, default=None)
            return installed_at or scheme.from_prefix(f"include/{name}")
        if category == "scripts":
            return f"{scheme.scripts}/{name}"
        if category == "data":
            return scheme.from_prefix(name)
        return scheme.from_record_row(name)

    def _find_launchers(self, entry_points: EntryPoints) -> dict[str, EntryPoint]:
        """Map each launcher that is installed, or that must be, to its entry point."""
        folder = self._scheme.scripts
        names = {paths.base_name(path) for path in self._installed_paths if paths.parent(path) == folder}
        # On Windows the file names depend on the installer, so only its RECORD can give them.
        if not folder.endswith("Scripts"):
            names.update(name for name in entry_points if not launchers.is_optional(name))
        by_path = {}
        for name in names:
            entry_point = launchers.entry_point_of(name, entry_points)
            if entry_point and paths.is_normal(name):
                by_path[f"{folder}/{name}"] = entry_point
        return by_path

    def _was_seeded(self) -> bool:
        """Tell whether virtualenv put this distribution there when it made the environment."""
        if "virtualenv" not in self._scheme.configuration:
            return False
        return any(path.endswith(".virtualenv") for path in self._installed_paths)
