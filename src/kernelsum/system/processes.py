"""Read what Linux shows of a running process in /proc. Nothing here stops, traces or signals the process.

A process's variables and arguments hold secrets, so no message may quote them.
"""

import mmap
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.errors import TargetError, describe_error
from kernelsum.system.waiting import NO_OVERLAP, Overlap

_PROC = "/proc"
# The kernel appends this to the name of a file that has been unlinked. A real name may end in it too.
_DELETED = " (deleted)"
# The list of mappings spells a newline like this, and does not escape the backslash itself.
_ESCAPED_NEWLINE = "\\012"
_NO_FILE = "/dev/zero"
_ENDED_STATES = ("Z", "X")
# A new mapping is told by comparing two lists, so only one thread at a time may make one.
_MAPPING_LOCK = threading.Lock()


class _Region(NamedTuple):
    """One line of a process's list of mappings."""

    addresses: str
    permissions: str
    # The device and the inode. While a file is mapped, its file system gives no other file that inode.
    identity: tuple[int, int]
    name: str

    @property
    def is_code_from_a_file(self) -> bool:
        if "x" not in self.permissions or not self.name.startswith("/") or self.name == _NO_FILE:
            return False
        # Shared memory has a name in the list, but is as anonymous as any code that is compiled in memory.
        return not (self.permissions.endswith("s") and self.name.endswith(_DELETED))


class CodeFile(NamedTuple):
    """A file that a process has mapped as code."""

    # The real path from which it was loaded, as the process sees it.
    path: str
    # Whether that path still leads to this very file.
    is_in_place: bool
    # Where to read the mapped bytes. If the file is not in place, only a privileged user can.
    disk_path: str


class Process:
    """What a process runs, and how it was started. Making one raises TargetError."""

    def __init__(self, pid: int, overlap: Overlap = NO_OVERLAP) -> None:
        self.pid = pid
        self._folder = f"{_PROC}/{pid}"
        # The way from here to the process's root folder. It leads into the process's own mounts.
        self.root = f"{self._folder}/root"
        if not os.path.exists(f"{_PROC}/self/maps"):
            raise TargetError("--pid needs the /proc of Linux, which this system does not have; use --env")
        with self._explained_errors():
            self._require_alive()
            # The kernel starts each path with this if the process has changed its root.
            self._root_name = paths.from_native(os.readlink(self.root)).rstrip("/")
            self._root_status = os.stat(self.root)
            has_our_mounts = os.readlink(f"{self._folder}/ns/mnt") == os.readlink(f"{_PROC}/self/ns/mnt")
            self.sees_our_files = has_our_mounts and not self._root_name
            self.user = str(os.stat(self._folder).st_uid)
            self.executable = self._link("exe").removesuffix(_DELETED)
            self.working_folder = self._link("cwd")
            self.arguments = self._read("cmdline").split("\0")
            self.variables: dict[str, str] = {}
            for assignment in self._read("environ").split("\0"):
                name, _, value = assignment.partition("=")
                self.variables.setdefault(name, value)
            self.code_files = self._find_code_files(overlap)

    def require_reachable(self) -> None:
        """Raise TargetError if the process's root folder is gone. All its files would then seem missing."""
        with suppress(OSError):
            if os.path.samestat(os.stat(self.root), self._root_status):
                return
        raise TargetError(f"process {self.pid} ended while its files were being read; check it again")

    def disk_path(self, real: str) -> str:
        """Return where to open a path of the process from here. No link may lie on the path's way."""
        return self.root + paths.to_native(real)

    def _has_identity(self, real: str, identity: tuple[int, int]) -> bool:
        """Tell whether a real path leads to the file that a list of mappings gives this identity."""
        disk_path = self.disk_path(real)
        try:
            status = os.lstat(disk_path)
            if not stat.S_ISREG(status.st_mode):
                return False
            return identity == (status.st_dev, status.st_ino) or identity in _mapped_identities(disk_path)
        except OSError, ValueError:
            return False

    @contextmanager
    def _explained_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError, ProcessLookupError:
            raise TargetError(
                f"no process {self.pid} runs a program here; it has ended, or has another number outside "
                "its container"
            ) from None
        except PermissionError:
            raise TargetError(
                f"process {self.pid} belongs to another user, or has more privileges; run kernelsum as that "
                "user or as root (in a container, with CAP_SYS_PTRACE)"
            ) from None
        except OSError as error:
            raise TargetError(f"cannot read process {self.pid}: {describe_error(error)}") from None

    def _require_alive(self) -> None:
        # The state follows the program's name, which is in parentheses and may hold any character.
        state = self._read("stat").rpartition(")")[2].strip()[:1]
        if state in _ENDED_STATES:
            raise TargetError(f"process {self.pid} has ended, and is a zombie until its parent waits for it")

    def _read(self, name: str) -> str:
        return _read_text(f"{self._folder}/{name}")

    def _link(self, name: str) -> str:
        return self._from_root(paths.from_native(os.readlink(f"{self._folder}/{name}")))

    def _from_root(self, path: str) -> str:
        """Convert a path that the kernel gave into the path that the process would use."""
        if f"{path}/".startswith(f"{self._root_name}/"):
            return path.removeprefix(self._root_name) or "/"
        return path

    def _find_code_files(self, overlap: Overlap) -> list[CodeFile]:
        regions = _parse_regions(self._read("maps"))
        # A process that has ended since it was found has an empty list, which must not pass for a clean one.
        if not regions:
            raise ProcessLookupError
        by_file = {(region.name, region.identity): region for region in regions if region.is_code_from_a_file}
        return overlap.map(self._code_file, [by_file[key] for key in sorted(by_file)])

    def _code_file(self, region: _Region) -> CodeFile:
        """Find out which path a region was loaded from, and whether its file is still there."""
        start, end = (int(address, 16) for address in region.addresses.split("-"))
        link = f"map_files/{start:x}-{end:x}"
        name = self._from_root(region.name)
        if _ESCAPED_NEWLINE in name:
            # The link has the exact name. It is gone if the region has been unmapped since.
            name = name.replace(_ESCAPED_NEWLINE, "\n")
            with suppress(OSError):
                name = self._link(link)
        plain_name = name.removesuffix(_DELETED)
        # An installer that hard-links from its cache can put the very file back that it had deleted.
        for path in dict.fromkeys((name, plain_name)):
            if self._has_identity(path, region.identity):
                return CodeFile(path, True, self.disk_path(path))
        return CodeFile(plain_name, False, f"{self._folder}/{link}")


def _read_text(location: str) -> str:
    """Read a file of /proc. The names in it are decoded as those of a tree are."""
    with open(location, "rb") as file:
        return file.read().decode("utf-8", "surrogateescape")


def _parse_regions(text: str) -> list[_Region]:
    """Parse a list of mappings."""
    regions = []
    for line in text.split("\n"):
        # The fields are the addresses, the permissions, the offset, the device, the inode and the name.
        fields = line.split(" ", 5)
        if len(fields) == 6:
            major, minor = fields[3].split(":")
            identity = (os.makedev(int(major, 16), int(minor, 16)), int(fields[4]))
            regions.append(_Region(fields[0], fields[1], identity, fields[5].lstrip(" ")))
    return regions


def _mapped_identities(disk_path: str) -> set[tuple[int, int]]:
    """Return the identity that a file has in a list of mappings. Raises OSError or ValueError.

    On btrfs, and on overlayfs before Linux 6.8, that is not what `stat` says. So the file is mapped here too,
    and the kernel is asked. The mapping is never touched, so a truncated file does no harm.
    """
    own_list = f"{_PROC}/self/maps"
    with open(disk_path, "rb") as file, _MAPPING_LOCK:
        before = set(_read_text(own_list).split("\n"))
        with mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ):
            added = set(_read_text(own_list).split("\n")) - before
    # The memory of this process may have grown as well, but only the new mapping is shared and read-only.
    return {region.identity for region in _parse_regions("\n".join(added)) if region.permissions == "r--s"}
