"""A container's CPU quota, which the number of cores does not show."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress


def cores(proc: str = "/proc/self") -> int | None:
    """The tightest quota on this process's control groups, rounded up. None if there is none."""
    quotas = []
    for folder, is_v2 in _groups(proc):
        names = ("cpu.max",) if is_v2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        # No limit is "max" in version 2, and -1 in version 1.
        with suppress(ValueError):
            quota, period = (int(word) for name in names for word in _text(f"{folder}/{name}").split())
            if quota > 0 and period > 0:
                quotas.append(-(-quota // period))
    return min(quotas, default=None)


def _groups(proc: str) -> Iterator[tuple[str, bool]]:
    """The folder of each group that may limit the CPU, and whether it is of version 2."""
    own = {}
    for line in _text(f"{proc}/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = group
    for line in _text(f"{proc}/mountinfo").splitlines() if own else ():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or len(system) < 3 or system[0] not in own:
            continue
        is_v2 = system[0] == "cgroup2"
        if is_v2 or "cpu" in system[2].split(","):
            # A container's mount starts at its own group, and shows nothing above that.
            root, group = posixpath.join(_unescaped(mount[3]), ""), posixpath.join(own[system[0]], "")
            parts = group[len(root) :].split("/")[:-1] if group.startswith(root) else []
            for depth in range(len(parts) + 1):
                yield "/".join([_unescaped(mount[4]), *parts[:depth]]), is_v2


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field) if "\\" in field else field


def _text(location: str) -> str:
    try:
        with open(location, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""
