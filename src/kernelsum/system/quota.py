"""Read a container's CPU quota from Linux's control groups. The number of cores does not show it."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

# The file system types of the two versions of control groups.
_VERSION_1 = "cgroup"
_VERSION_2 = "cgroup2"
# The files that hold a group's quota and then its period, for each version.
_QUOTA_FILES = {_VERSION_1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), _VERSION_2: ("cpu.max",)}


class _Mount(NamedTuple):
    """A mounted hierarchy of control groups."""

    version: str
    # The group at which the mount starts. In a container, that is the container's own group.
    top_group: str
    folder: str


def cpu_quota(proc: str = "/proc/self") -> int | None:
    """Return the tightest quota on this process's control groups, in whole cores, or None if it has none."""
    groups = _read_process_groups(proc)
    if not groups:
        return None
    quotas = []
    for mount in _read_cpu_mounts(proc):
        if mount.version not in groups:
            continue
        for folder in _folders_down_to(groups[mount.version], mount):
            quota = _read_quota(folder, mount.version)
            if quota is not None:
                quotas.append(quota)
    return min(quotas, default=None)


def _read_process_groups(proc: str) -> dict[str, str]:
    """Return the group that controls this process's CPU time, for each version that is in use."""
    groups = {}
    for line in _read_text(f"{proc}/cgroup").splitlines():
        # A line is ID:CONTROLLERS:GROUP, and version 2 names no controllers.
        after_id = line.partition(":")[2]
        controllers, _, group = after_id.partition(":")
        if not controllers:
            groups[_VERSION_2] = group
        elif "cpu" in controllers.split(","):
            groups[_VERSION_1] = group
    return groups


def _read_cpu_mounts(proc: str) -> Iterator[_Mount]:
    """Yield the mounted hierarchies that can limit CPU time. proc(5) describes the fields of a line."""
    for line in _read_text(f"{proc}/mountinfo").splitlines():
        about_mount, _, about_file_system = line.partition(" - ")
        mount_fields = about_mount.split()
        file_system_fields = about_file_system.split()
        if len(mount_fields) < 5 or len(file_system_fields) < 3:
            continue
        version = file_system_fields[0]
        options = file_system_fields[2]
        if version == _VERSION_2 or (version == _VERSION_1 and "cpu" in options.split(",")):
            yield _Mount(version, top_group=_unescape(mount_fields[3]), folder=_unescape(mount_fields[4]))


def _folders_down_to(group: str, mount: _Mount) -> Iterator[str]:
    """Yield the folder of each group from the top of a mount down to `group`. Each may set a quota."""
    folder = mount.folder
    yield folder
    # Joining with "" makes each path end in exactly one slash.
    top_group = posixpath.join(mount.top_group, "")
    group = posixpath.join(group, "")
    if group.startswith(top_group):
        for name in group.removeprefix(top_group).split("/")[:-1]:
            folder = f"{folder}/{name}"
            yield folder


def _read_quota(folder: str, version: str) -> int | None:
    """Return one group's quota in cores, rounded up, or None if the group sets none."""
    words = []
    for name in _QUOTA_FILES[version]:
        words += _read_text(f"{folder}/{name}").split()
    # A group without a limit has the quota "max" in version 2, and -1 in version 1.
    try:
        quota, period = map(int, words)
    except ValueError:
        return None
    if quota <= 0 or period <= 0:
        return None
    return (quota + period - 1) // period


def _unescape(field: str) -> str:
    """Decode the octal escapes in which mountinfo writes white space."""
    if "\\" not in field:
        return field
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)


def _read_text(location: str) -> str:
    """Read a small file. One that is absent or unreadable counts as empty."""
    try:
        with open(location, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""
