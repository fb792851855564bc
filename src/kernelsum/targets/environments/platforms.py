"""What an environment records of its Python and its platform. Nothing here asks the machine that runs."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice, product
from typing import NamedTuple

from kernelsum.core import limits, paths
from kernelsum.targets.environments.site import Distribution, Site

_TAG_LINE = re.compile(rb"^Tag:[ \t]*(\S{1,1000})", re.M)
# Real wheels have a dozen tags at most. This limits the lines that are read, and the tags of each.
_MOST_TAGS = 100
_PYTHON_IN_SITE = re.compile(r"/(?:python|pypy)(?P<version>\d\.\d+)t?/[^/]+$")
_VERSION_NUMBERS = re.compile(r"(?P<minor>\d+\.\d+)(?P<patch>\.\d+)?")
# A wheel's platform tag, such as manylinux_2_28_x86_64, macosx_14_0_arm64 or win_amd64.
_PLATFORM_TAG = re.compile(r"(?:many|musl)?(?P<system>linux|macosx|win)\d*(?:_\d+_\d+)?_?(?P<machine>\w*)")
# The names that macOS has for a wheel with code for several machines.
_SEVERAL_MACHINES = ("universal2", "universal", "intel")
# No release of Python has had this many patch releases.
_PATCH_RELEASES = 50


class _System(NamedTuple):
    """An operating system, in the words of the three markers that name it."""

    sys_platform: str
    platform_system: str
    os_name: str


# By the name in a wheel's tag.
_SYSTEMS = {
    "linux": _System("linux", "Linux", "posix"),
    "macosx": _System("darwin", "Darwin", "posix"),
    "win": _System("win32", "Windows", "nt"),
}
_POSIX_SYSTEMS = frozenset({"linux", "macosx"})
# The machine that a Linux image's architecture stands for, where that is certain.
_MACHINES_OF_IMAGES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "ppc64le", "s390x": "s390x"}


class Platform(NamedTuple):
    """The Python and the platform of one site. An empty field is not known."""

    # As in 3.12, and as in 3.12.4.
    python_version: str
    python_full_version: str
    is_cpython: bool
    # Each that the site may have, named as in a wheel's tag.
    systems: frozenset[str]
    machines: frozenset[str]

    def marker_values(self) -> dict[str, Sequence[str]]:
        """Return the values that each variable of a marker may have."""
        systems = [_SYSTEMS[name] for name in self.systems]
        values: dict[str, Sequence[str]] = {
            "sys_platform": [system.sys_platform for system in systems],
            "platform_system": [system.platform_system for system in systems],
            "os_name": [system.os_name for system in systems],
            # Windows writes AMD64 where a tag has amd64.
            "platform_machine": [name.upper() if "win" in self.systems else name for name in self.machines],
        }
        full_versions = []
        if self.python_full_version:
            full_versions = [self.python_full_version]
        elif self.python_version:
            full_versions = [f"{self.python_version}.{patch}" for patch in range(_PATCH_RELEASES)]
        if self.python_version:
            values["python_version"] = [self.python_version]
            values["python_full_version"] = full_versions
        if self.is_cpython:
            values["implementation_name"] = ["cpython"]
            values["platform_python_implementation"] = ["CPython"]
            values["implementation_version"] = full_versions
        return values

    def may_install(self, tag: str) -> bool:
        """Tell whether a wheel's tag fits all that is known of the site."""
        interpreter, abi, platform_tag = tag.split("-")
        is_for_one_python = abi not in ("none", "abi3")
        if is_for_one_python and not interpreter.endswith(self.python_version.replace(".", "")):
            return False
        if platform_tag == "any":
            return True
        platform = _PLATFORM_TAG.fullmatch(platform_tag)
        if platform is None or (self.systems and platform["system"] not in self.systems):
            return False
        return not self.machines or platform["machine"] in (*self.machines, *_SEVERAL_MACHINES)


def platform_of(site: Site) -> Platform:
    """Work out a site's platform from its image, its wheels' tags, its pyvenv.cfg and its layout."""
    tags: set[str] = set()
    for distribution_tags in installed_tags(site, site.distributions()).values():
        tags.update(distribution_tags)
    systems, machines = _systems_and_machines(tags)
    image_system, _, image_architecture = site.tree.image_configuration.platform.partition("/")
    in_path = _PYTHON_IN_SITE.search(site.scheme.site)
    if image_system == "linux":
        systems = {"linux"}
        image_machine = _MACHINES_OF_IMAGES.get(image_architecture.partition("/")[0])
        if image_machine:
            machines = {image_machine}
    elif not systems and in_path:
        # Windows has no version in the path of a site.
        systems = set(_POSIX_SYSTEMS)

    version = _VERSION_NUMBERS.match(site.python_version or "")
    if version is None and in_path:
        version = _VERSION_NUMBERS.match(in_path["version"])
    python_version = python_full_version = ""
    if version:
        python_version = version["minor"]
        if version["patch"]:
            python_full_version = version[0]
    is_cpython = site.scheme.configuration.get("implementation") == "CPython"
    if any(tag.startswith("cp") for tag in tags):
        is_cpython = True
    return Platform(python_version, python_full_version, is_cpython, frozenset(systems), frozenset(machines))


def _systems_and_machines(tags: Iterable[str]) -> tuple[set[str], set[str]]:
    """Return the operating systems and the machines that wheels' tags name."""
    systems, machines = set(), set()
    for tag in tags:
        platform = _PLATFORM_TAG.fullmatch(tag.rpartition("-")[2])
        if platform is None:
            continue
        systems.add(platform["system"])
        if platform["machine"] not in ("", *_SEVERAL_MACHINES):
            machines.add(platform["machine"])
    return systems, machines


def installed_tags(site: Site, distributions: Iterable[Distribution]) -> dict[str, set[str]]:
    """Return the compatibility tags of each distribution, by its dist-info."""
    wanted = [f"{distribution.info_path}/WHEEL" for distribution in distributions]
    wheel_files = site.tree.read(wanted, limits.SIGNATURE_BYTES)
    return {paths.parent(path): parse_tags(data) for path, data in wheel_files}


def parse_tags(wheel_file: bytes | OSError) -> set[str]:
    """Return the compatibility tags in a WHEEL file, or none if it could not be read.

    maturin and others write several tags on one line, joined by dots as in a wheel's name.
    """
    if isinstance(wheel_file, OSError):
        return set()
    tags: set[str] = set()
    for line in islice(_TAG_LINE.finditer(wheel_file), _MOST_TAGS):
        choices = [part.split(".") for part in line[1].decode("latin-1").split("-", 2)]
        tags.update(map("-".join, islice(product(*choices), _MOST_TAGS)))
    return tags
