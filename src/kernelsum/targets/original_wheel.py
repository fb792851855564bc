"""An installation checked against the wheel that it came from, which its installer cannot have rewritten."""

import re
from collections.abc import Sequence, Set
from functools import cached_property

from kernelsum.core import digests, limits, paths
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import TargetError, UsageError, reason
from kernelsum.formats.decoding import decode_text
from kernelsum.formats.record import canonical_name
from kernelsum.targets.distributions import Distribution, Site
from kernelsum.targets.installation import Distributions
from kernelsum.targets.source import Source

_DATA = re.compile(r"[^/]+\.data/(purelib|platlib|scripts|data|headers)/(.+)", re.S)
_INSTALLER_FILES = ("INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")
_PYTHON = rb"(?:python|pypy)[\d.]*[tw]?(?:\.exe)?"
# What installers put in place of `#!python`: the interpreter, or a fixed shell line that runs it.
_SHEBANG = re.compile(
    rb"#!/bin/sh\n'''exec' (?:\"\$\(dirname -- \"\$\(realpath -- \"\$0\"\)\"\)\"/)?"
    rb"(?:'[^'\n]*" + _PYTHON + rb"'|\"[^\"$`\\\n]*" + _PYTHON + rb"\"|[\w./+-]*" + _PYTHON + rb")"
    rb" \"\$0\" \"\$@\"\n' '''\n"
    rb"|#!(?:/usr/bin/env |\"?(?:[^\s]| (?![-/]))*[/\\])" + _PYTHON + rb"\"?(?P<flags> [^\n]*|\r?)\n"
)
_SHEBANG_BYTES = 8192


class OriginalWheel(Distributions):
    def __init__(self, site: Site, installed: Distribution, original: Source, location: str) -> None:
        original.path = location
        super().__init__(site, [Distribution(installed.info, original, installed.editable)])
        _check_same_project(installed, original, location)
        self._installed = installed.source
        self._installed_rows = (
            {claim.path for claim in installed.source.claims} if installed.source else set()
        )
        self._info = installed.info

    def place(self, source: Source) -> None:
        source.place_with(self._destination)
        scripts = {
            self._destination(entry.path): entry
            for entry in source.listing.entries
            if (data := _DATA.fullmatch(entry.path)) and data[1] == "scripts"
        }
        source.claims = [
            self._as_installed(c, scripts[c.path]) if c.path in scripts else c for c in source.claims
        ]

    def _destination(self, path: str) -> str | None:
        layout = self.site.layout
        data = _DATA.fullmatch(path)
        if data is None:
            return layout.from_site(path)
        scheme, name = data.groups()
        if scheme == "headers":
            # Installers disagree on the folder, so the installed RECORD says which one was used.
            place = re.compile(rf"(?:\.\./)*[Ii]nclude/(?:.+/)?{re.escape(name)}")
            return min(
                filter(place.fullmatch, self._installed_rows), key=len, default=None
            ) or layout.from_prefix(f"include/{name}")
        if scheme == "scripts":
            return layout.from_prefix(f"{self._scripts_folder}/{name}")
        return layout.from_prefix(name) if scheme == "data" else name

    @cached_property
    def _scripts_folder(self) -> str:
        return "Scripts" if self.tree.probe(paths.join(self.site.layout.to_prefix, "Scripts")) else "bin"

    def _as_installed(self, claim: FileDigest, row: FileDigest) -> FileDigest:
        """The claim for a `#!python` script once its first line is the installed one."""
        try:
            if not self.sources[0].home.head(row.path, 8).startswith(b"#!python"):
                return claim
            shebang = _SHEBANG.match(self.tree.head(claim.path, _SHEBANG_BYTES)[:_SHEBANG_BYTES])
        except OSError:
            return claim
        if shebang is None or claim.algorithm is None:
            return claim
        first_line, _, body = self._member(row).partition(b"\n")
        # Some installers keep the interpreter's flags and some drop them, but none adds any.
        if (shebang["flags"] or b"").split() not in ([], first_line.split()[1:]):
            return claim
        expected = shebang[0] + body
        return claim._replace(digest=digests.compute(claim.algorithm, expected), size=len(expected))

    def _member(self, row: FileDigest) -> bytes:
        """A file of the wheel, which counts only if its RECORD vouches for it."""
        original = self.sources[0]
        try:
            data = original.home.read(row.path, limits.MANIFEST_BYTES)
        except OSError as error:
            raise TargetError(f"cannot read {row.path} of {original.path}: {reason(error)}") from None
        if row.algorithm not in digests.STRONG or digests.compute(row.algorithm, data) != row.digest:
            raise TargetError(
                f"{row.path} of {original.path} does not match its RECORD; download the wheel again"
            )
        return data

    def survey(self, listed: Set[str]) -> None:
        super().survey(listed)
        self.tree.reach(self._installed_rows - self.tree.nodes.keys())

    def exempt(self) -> set[str]:
        return set(self.sources[0].own_files())

    def answers_for(self, path: str) -> bool:
        return path in self._installed_rows or super().answers_for(path)

    def neighbours(self) -> Sequence[Source]:
        return [source for source in super().neighbours() if source is not self._installed]

    def excuse(self, path: str) -> str | None:
        if path in (f"{self._info}/{name}" for name in _INSTALLER_FILES):
            return "is written by the installer, so the wheel has no digest for it"
        if paths.parent(path) == self.site.layout.from_prefix(self._scripts_folder):
            name = re.sub(r"\.exe$|-script\.pyw?$", "", paths.base_name(path))
            # pip gives itself one more launcher for the Python version.
            if re.sub(r"^pip-?3\.\d+$", "pip", name) in self._launchers:
                return "is a launcher that the installer writes, so the wheel has no digest for it"
        return super().excuse(path)

    @cached_property
    def _launchers(self) -> set[str]:
        names, section = set(), ""
        for row in self.sources[0].listing.entries:
            if row.path == f"{self._info}/entry_points.txt" and self.sources[0].home.is_archive:
                for line in map(str.strip, decode_text(self._member(row)).splitlines()):
                    if line.startswith("["):
                        section = line
                    elif section in ("[console_scripts]", "[gui_scripts]") and "=" in line:
                        names.add(line.partition("=")[0].strip())
        return names


def _check_same_project(installed: Distribution, original: Source, location: str) -> None:
    name = original.listing.name
    if original.listing.format != "record":
        raise UsageError(f"with --dist, --manifest takes the original wheel, and {location} is none")
    if name and canonical_name(name) != canonical_name(installed.info.partition("-")[0]):
        raise UsageError(f"{location} is a wheel of {name}, not of {installed.info}; name the right wheel")
