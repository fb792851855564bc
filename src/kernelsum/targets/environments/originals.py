"""Check a distribution against the wheel that it came from, which its installer cannot have rewritten."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import digests, limits, paths
from kernelsum.core.findings import Finding, uncovered
from kernelsum.core.manifest import FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.errors import LimitError, TargetError, describe_error
from kernelsum.formats import record
from kernelsum.targets import manifests, named
from kernelsum.targets.environments import launchers, shebangs
from kernelsum.targets.environments.interpreter import ShebangJudge
from kernelsum.targets.environments.launchers import EntryPoint, EntryPoints
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.shebangs import Shebang
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import LoadedManifest
from kernelsum.trees.base import Tree
from kernelsum.trust.policy import Policy

# Scripts are held in memory one at a time, and none may be larger than this.
_LARGEST_SCRIPT = 16 << 20
# Installers disagree on the folder for headers. The deepest is include/site/PYTHON/NAME.
_INCLUDE_FOLDER = re.compile(r"(?:\.\./)*[Ii]nclude/")
_MOST_FOLDERS_BELOW_INCLUDE = 4
_WRITE_SCRIPTS_AGAIN = Remedy(
    "If the environment was moved or copied, check it at the path where it was made. Otherwise rebuild it."
)


class Script(NamedTuple):
    """A script that starts with `#!python`. An installer replaces its first line, and keeps its body."""

    first_line: bytes
    body_sha256: bytes
    # The encoding that the body's first line declares.
    encoding: str | None

    def shebang_of(self, installed: bytes) -> Shebang | None:
        """Return an installed file's shebang, or None unless the rest of the file is this script's body."""
        shebang = shebangs.parse_in_place_of(self.first_line, installed)
        if shebang is None or shebang.encoding not in (None, self.encoding):
            return None
        if digests.compute("sha256", installed[len(shebang.text) :]) != self.body_sha256:
            return None
        return shebang


class Original(NamedTuple):
    """All that is needed of a distribution's original wheel, so that the wheel can be closed."""

    record: PlacedManifest
    entry_points: EntryPoints
    scripts: Mapping[str, Script]
    executables: Sequence[str]


def read_original(loaded: LoadedManifest, label: str, policy: Policy) -> Original:
    """Read and authenticate what is needed of an open wheel. A RECORD alone has no members to read."""
    placed, wheel = loaded
    rows = {entry.path: entry for entry in placed.manifest.files} if wheel.container else {}
    wheel_record = named.authenticate_and_detach(loaded, label, policy)
    entry_points: EntryPoints = {}
    entry_points_path = paths.join(paths.parent(placed.label), launchers.ENTRY_POINTS)
    if entry_points_path in rows:
        [(_, content)] = _read_verified_members(wheel, [entry_points_path], rows, label)
        entry_points = launchers.parse_entry_points(content)
    scripts = {}
    # A wheel that was refused fails the run, and its scripts could cost any amount of work.
    if wheel_record.trust and not wheel_record.trust.refusal:
        scripts = _read_scripts(wheel, rows, label)
    statuses = wheel.status(rows)
    executables = [path for path, status in statuses.items() if status.is_executable and _keeps_mode(path)]
    return Original(wheel_record, entry_points, scripts, executables)


def _keeps_mode(member: str) -> bool:
    """Tell whether installers keep a member's mode. They write caches and dist-info files of their own."""
    is_in_dist_info = member.partition("/")[0].endswith(record.FOLDER_SUFFIX)
    return not is_in_dist_info and not paths.match_cache(member)


def _read_scripts(wheel: Tree, rows: Mapping[str, FileDigest], label: str) -> dict[str, Script]:
    """Describe each `#!python` script of a wheel, and keep none of their bodies."""
    heads = wheel.read([path for path in rows if _is_script(path)], len(shebangs.PLACEHOLDER))
    wanted = [path for path, head in heads if head == shebangs.PLACEHOLDER]
    scripts = {}
    for path, content in _read_verified_members(wheel, wanted, rows, label):
        first_line, line_end, body = content.partition(b"\n")
        scripts[path] = Script(
            first_line[: limits.PATH_CHARACTERS] + line_end,
            digests.compute("sha256", body),
            shebangs.declared_encoding(body),
        )
    return scripts


def _is_script(member: str) -> bool:
    data_path = record.split_data_path(member)
    return data_path is not None and data_path[0] == "scripts"


def _read_verified_members(
    wheel: Tree, wanted: Sequence[str], rows: Mapping[str, FileDigest], label: str
) -> Iterator[tuple[str, bytes]]:
    """Yield members, each checked against the RECORD, which may be all that was authenticated."""
    for path, status in wheel.status(wanted).items():
        if status.size > _LARGEST_SCRIPT:
            raise LimitError(
                f"{path} of {label} is over the limit of {_LARGEST_SCRIPT >> 20} MiB for a script"
            )
    for path, content in wheel.read(wanted, _LARGEST_SCRIPT):
        if isinstance(content, OSError):
            raise TargetError(f"cannot read {path} of {label}: {describe_error(content)}")
        row = rows[path]
        if row.algorithm not in digests.STRONG or digests.compute(row.algorithm, content) != row.digest:
            raise TargetError(f"{path} of {label} does not match its RECORD; download the wheel again")
        yield path, content


def place_in_site(
    site: Site, pairs: Sequence[tuple[Distribution, Original]]
) -> tuple[list[Distribution], list[Finding]]:
    """Give each distribution its wheel's RECORD at installed paths. Report faults that no digest shows."""
    judge = ShebangJudge(site.scheme)
    wheels = [_InstalledWheel(site.scheme, distribution, original) for distribution, original in pairs]
    # Ask the tree once for all the wheels, since each request may cost a pass through an image.
    owners: dict[str, list[_InstalledWheel]] = defaultdict(list)
    executables: list[str] = []
    for wheel in wheels:
        for path in wheel.scripts.keys() | wheel.launchers.keys():
            owners[path].append(wheel)
        executables += wheel.executables
    findings = []
    for path, content in site.tree.read(owners, _LARGEST_SCRIPT + launchers.MAX_BYTES):
        if isinstance(content, bytes):
            for wheel in owners[path]:
                findings += wheel.review_rewritten(path, content, judge)
    # `is_executable` is None where the tree cannot tell.
    statuses = site.tree.status(executables)
    not_executable = {path for path, status in statuses.items() if status.is_executable is False}

    distributions = []
    message = "is executable in the wheel, and not here"
    for wheel in wheels:
        distributions.append(wheel.distribution.checked_against(wheel.expected_record()))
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
        self._headers_folder = self._find_headers_folder(original.record.manifest.files)
        self._record = manifests.place_entries(original.record, scheme.tree, self._destination)
        self.labels = (self._record.label,)
        self.scripts: dict[str, Script] = {}
        for member, script in original.scripts.items():
            destination = self._destination(member)
            if destination:
                self.scripts[destination] = script
        self.launchers = self._find_launchers(original.entry_points)
        # The sha256 of each script and launcher that holds what an installer may write.
        self._accepted: dict[str, bytes] = {}
        self._present: set[str] = set()
        self.executables: list[str] = []
        # virtualenv unpacks the wheels that it seeds without their modes.
        if not self._was_seeded():
            self.executables = list(filter(None, map(self._destination, original.executables)))

    def review_rewritten(self, path: str, content: bytes, judge: ShebangJudge) -> list[Finding]:
        """Accept a script or launcher that an installer could have written, and report any doubt about it.

        A file that is not accepted keeps the digest that it should have, and so is found to be modified.
        """
        self._present.add(path)
        shebang = None
        if path in self.launchers:
            shebang = launchers.shebang_of(content, self.launchers[path])
        if shebang is None and path in self.scripts:
            shebang = self.scripts[path].shebang_of(content)
        if shebang and judge.is_only_a_path(shebang):
            self._accepted[path] = digests.compute("sha256", content)
            doubt = judge.doubt_about(path, shebang)
        elif content.startswith(shebangs.PLACEHOLDER):
            doubt = "starts with #!python, so it is run by whatever has that name in the working folder"
        else:
            doubt = None
        if doubt is None:
            return []
        return [uncovered(path, doubt, "unverified", self.labels, remedy=_WRITE_SCRIPTS_AGAIN)]

    def expected_record(self) -> PlacedManifest:
        """Return the wheel's RECORD, with rows for the scripts and launchers that the installer wrote."""
        sha256_by_path = dict(self._accepted)
        shipped = {entry.path for entry in self._record.files} if self.launchers else set()
        windows_launchers = []
        for path, entry_point in self.launchers.items():
            if path in self._accepted:
                continue
            # A tool that writes no RECORD, such as Bazel, writes no launchers either.
            if self.distribution.record is None and path not in self._present:
                continue
            if self._scheme.is_windows and path.endswith(".exe"):
                windows_launchers.append(FileDigest(path, None, None))
            elif path not in shipped:
                sha256_by_path[path] = digests.compute("sha256", launchers.simplest_launcher(entry_point))
        rows = [entry for entry in self._record.files if entry.path not in sha256_by_path]
        for path, sha256 in sha256_by_path.items():
            rows.append(FileDigest(path, "sha256", sha256, spelling="urlsafe"))
        return self._record._replace(files=rows + windows_launchers)

    def check_installed_record(self) -> list[Finding]:
        """Report faults of the installer's RECORD, which a run without the wheel would report too."""
        installed = self.distribution.record
        record_path = f"{self.distribution.info_path}/{record.FILE_NAME}"
        if installed is None:
            message = "is absent, so no installer can remove the distribution"
            remedy = Remedy(
                "If the build tool leaves it out, as Bazel does, waive it. The wheel lists the files."
            )
            return [uncovered(record_path, message, "unverified", self.labels, remedy=remedy)]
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
            if self._headers_folder:
                return self._headers_folder + name
            return scheme.from_prefix(f"include/{name}")
        if category == "scripts":
            return f"{scheme.scripts}/{name}"
        if category == "data":
            return scheme.from_prefix(name)
        return scheme.from_record_row(name)

    def _find_headers_folder(self, members: Iterable[FileDigest]) -> str | None:
        """Return the folder, with a slash, in which the installed RECORD has most of the wheel's headers."""
        headers = set()
        for member in members:
            category, name = record.split_data_path(member.path) or ("", "")
            if category == "headers":
                headers.add(name)
        if not headers:
            return None
        counts: Counter[str] = Counter()
        for path in self._installed_paths:
            include = _INCLUDE_FOLDER.match(path)
            if include is None:
                continue
            parts = path[include.end() :].split("/", _MOST_FOLDERS_BELOW_INCLUDE)
            for depth in range(len(parts)):
                name = "/".join(parts[depth:])
                if name in headers:
                    counts[path.removesuffix(name)] += 1
        return max(sorted(counts, key=len), key=counts.__getitem__, default=None)

    def _find_launchers(self, entry_points: EntryPoints) -> dict[str, EntryPoint]:
        """Map each launcher that is installed, or that must be, to its entry point."""
        folder = self._scheme.scripts
        names = {paths.base_name(path) for path in self._installed_paths if paths.parent(path) == folder}
        # On Windows the file names depend on the installer, so only its RECORD can give them.
        if not self._scheme.is_windows:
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
