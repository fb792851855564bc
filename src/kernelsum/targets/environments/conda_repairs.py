"""Write the commands that reinstall damaged packages with conda, mamba or pixi.

These installers link files from the packages that they have unpacked, so the damage is in their cache too.
The cache is therefore cleaned first.
"""

import os
import re
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import Any

from kernelsum import formats
from kernelsum.core import limits, paths, shell
from kernelsum.core.shell import Command, Remedy
from kernelsum.formats import conda
from kernelsum.formats.json_document import load_json, text_at, value_at
from kernelsum.formats.record import canonical_name
from kernelsum.targets.environments.site import Distribution, Site

_REINSTALL = "Empty the installer's download cache, which shares the damaged files, and reinstall."
_NOT_FROM_INSIDE = Remedy(
    "The environment's own installer runs on what is damaged, so it cannot replace that. "
    "Restore the environment from a copy, or install it anew."
)
_NO_SOURCE = Remedy("Create the environment again, since the damaged package's record gives no source.")
_NO_WORKSPACE = Remedy("Reinstall the environment with pixi, from the workspace that it belongs to.")

_INSTALLERS = ("conda", "mamba", "micromamba", "pixi")
_MAMBA_IN_HISTORY = re.compile(rb"# cmd: \S*?((?:micro)?mamba)(?:\.exe)? ")
# The target wrote its names and URLs, so a command takes only those that cannot be read as an option.
_SAFE_NAME = re.compile(r"\w[\w.-]*", re.A)
_SAFE_URL = re.compile(r"(?:https?|file)://[^\s`]+")


class CondaRepairs:
    """The remedies for the damaged packages of one conda prefix."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._prefix = str(site.tree.locate(site.scheme.to_prefix))
        self._meta_folder = paths.join(site.scheme.to_prefix, conda.META_FOLDER)
        self._is_pixi = site.tree.node(f"{self._meta_folder}/pixi") is not None

    def reinstall(self, package: Distribution) -> Remedy:
        """Return how to reinstall a conda package."""
        if self._is_pixi:
            return self.reinstall_with_pixi(package)
        if package.name in self._needed_by_installer:
            return _NOT_FROM_INSIDE
        assert package.record
        url = text_at(_parse(package.record.data), "url") or ""
        if package.record.manifest.problem or not _SAFE_URL.fullmatch(url):
            return _NO_SOURCE
        if not _SAFE_NAME.fullmatch(package.name):
            return _NO_SOURCE
        tool = self._tool
        prefix = f"--prefix={self._prefix}"
        clean = shell.command(tool, "clean", "--force-pkgs-dirs", "--yes")
        # With the cache gone, mamba's --force-reinstall removes a package and then fails. Given a URL,
        # conda's does nothing.
        remove = Command((tool, "remove", prefix, "--force", "--yes"), (package.name,))
        install = Command((tool, "install", prefix, "--yes"), (url,))
        return Remedy(_REINSTALL, (clean, remove, install))

    def reinstall_with_pixi(self, package: Distribution) -> Remedy:
        """Return how to reinstall a conda package or a Python distribution that pixi installed."""
        if self._pixi_options is None or not _SAFE_NAME.fullmatch(package.name):
            return _NO_WORKSPACE
        cache = "--conda" if package.is_conda else "--pypi"
        clean = shell.command("pixi", "clean", "cache", cache, "--yes")
        # Without --frozen, pixi may also change the lock and other packages.
        words = ("pixi", "reinstall", "--frozen", *self._pixi_options)
        name = package.name if package.is_conda else canonical_name(package.name)
        return Remedy(_REINSTALL, (clean, Command(words, (name,))))

    @cached_property
    def _pixi_options(self) -> tuple[str, str] | None:
        """Return the options that name this environment to pixi, or None if they would name another.

        A copy of an environment still names the workspace of the original.
        """
        document = _parse(self._read_meta_file("pixi"))
        manifest = text_at(document, "manifest_path")
        name = text_at(document, "environment_name")
        if not manifest or not name or not os.path.isabs(manifest) or not os.path.isfile(manifest):
            return None
        named_prefix = os.path.join(os.path.dirname(manifest), ".pixi", "envs", name)
        if not _SAFE_NAME.fullmatch(name) or os.path.realpath(named_prefix) != self._prefix:
            return None
        return f"--manifest-path={manifest}", f"--environment={name}"

    @cached_property
    def _tool(self) -> str:
        """Return mamba or micromamba if the environment's history shows one, and otherwise conda."""
        mamba = _MAMBA_IN_HISTORY.search(self._read_meta_file("history"))
        return mamba[1].decode() if mamba else "conda"

    @cached_property
    def _needed_by_installer(self) -> set[str]:
        """Return the installers in the prefix, as in a base environment, and all that they run on."""
        dependencies: dict[str, list[str]] = defaultdict(list)
        for placed in self._site.conda_records:
            dependencies[placed.manifest.provenance.name or ""] += _dependencies(_parse(placed.data))
        # conda loads each of its plugins, and those depend on it.
        waiting = [name for name, needs in dependencies.items() if name in _INSTALLERS or "conda" in needs]
        needed = set()
        while waiting:
            name = waiting.pop()
            if name not in needed:
                needed.add(name)
                waiting += dependencies.get(name, ())
        return needed

    def _read_meta_file(self, name: str) -> bytes:
        with suppress(OSError):
            return self._site.tree.head(f"{self._meta_folder}/{name}", limits.SIGNATURE_BYTES)
        return b""


def _parse(data: bytes) -> Any:
    """Return the JSON value in some bytes, or None if they hold none."""
    with suppress(ValueError):
        return load_json(formats.text_or_empty(data))
    return None


def _dependencies(document: Any) -> list[str]:
    """Return the names of the packages that a conda record depends on."""
    specifications = value_at(document, "depends")
    if not isinstance(specifications, list):
        return []
    return [re.split(r"[^\w.-]", str(specification))[0] for specification in specifications]
