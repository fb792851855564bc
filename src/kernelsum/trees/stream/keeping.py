"""Which members' bytes are kept from the first pass. Any other costs a further pass to read."""

from collections.abc import Callable

# Each kind has a budget of its own, so that an early flood of one leaves room for the others.
_NAMED_BYTES = 48 << 20
_SMALL_FILES_BYTES = 8 << 20
_PYTHON_BYTES = 24 << 20
_LARGEST_SMALL_FILE = 16 << 10
_LARGEST_PYTHON_FILE = 256 << 10
_SMALL_FILES_FOLDERS = ("bin", "Scripts", ".dist-info", ".egg-info", "site-packages", "dist-packages")
_BYTES_OF_AN_OBJECT = 48


class Keeper:
    def __init__(self, keep: Callable[[str], bool]) -> None:
        self._keep = keep
        self._room = {"named": _NAMED_BYTES, "small": _SMALL_FILES_BYTES, "python": _PYTHON_BYTES}

    def wants(self, path: str, size: int) -> bool:
        if self._keep(path):
            return self._fits("named", size)
        is_small = size <= _LARGEST_SMALL_FILE and path.rpartition("/")[0].endswith(_SMALL_FILES_FOLDERS)
        if is_small and self._fits("small", size):
            return True
        return size <= _LARGEST_PYTHON_FILE and path.endswith((".py", ".pyc")) and self._fits("python", size)

    def _fits(self, budget: str, size: int) -> bool:
        left = self._room[budget] - size - _BYTES_OF_AN_OBJECT
        if left >= 0:
            self._room[budget] = left
        return left >= 0
