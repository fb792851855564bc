"""Requirements files: their continued lines, and the files that they include."""

import os
import re
from collections.abc import Iterator
from functools import partial

from kernelsum.locks import requirement_line
from kernelsum.locks.files import Files
from kernelsum.locks.model import LockedPackage
from kernelsum.locks.problems import Unreadable, located, quoted

_DEEPEST_INCLUDE = 50
_COMMENT = re.compile(r"(?:^|\s)#.*")


def read(text: str, location: str, files: Files) -> list[LockedPackage]:
    return list(_Reader(files).packages(text, [location], is_constraint=False))


class _Reader:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._seen: set[tuple[str, bool]] = set()

    def packages(self, text: str, chain: list[str], *, is_constraint: bool) -> Iterator[LockedPackage]:
        """`chain` is the files that include this one, and last this one."""
        for number, joined in _logical_lines(text):
            with located(chain[-1], partial(int, number)):
                line = requirement_line.parse(joined)
                if line.package:
                    yield line.package._replace(is_required=line.package.is_required and not is_constraint)
                for name in line.requirements:
                    yield from self._include(name, chain, is_constraint=is_constraint)
                for name in line.constraints:
                    yield from self._include(name, chain, is_constraint=True)

    def _include(self, name: str, chain: list[str], *, is_constraint: bool) -> Iterator[LockedPackage]:
        if "://" in name:
            raise Unreadable(f"it includes the URL {quoted(name)}; download that file and include its path")
        requirement_line.refuse_variables(name)
        location = os.path.join(os.path.dirname(chain[-1]), name.replace("\\", "/"))
        # Opening a pipe would wait for ever.
        if not os.path.isfile(location):
            raise Unreadable(f"it includes {quoted(name)}, and there is no such file beside it")
        real = os.path.realpath(location)
        if real in map(os.path.realpath, chain):
            raise Unreadable(f"it includes {quoted(name)}, which makes a loop")
        if len(chain) > _DEEPEST_INCLUDE:
            raise Unreadable(f"its includes are more than {_DEEPEST_INCLUDE} deep")
        if (real, is_constraint) not in self._seen:
            self._seen.add((real, is_constraint))
            with located(location):
                text = self._files.text(location)
            yield from self.packages(text, [*chain, location], is_constraint=is_constraint)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines joined and without comments, each with the number of its first."""
    parts: list[str] = []
    for number, physical in enumerate([*text.splitlines(), ""], 1):
        line = _COMMENT.sub("", physical).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number + 1 - len(parts), joined
            parts.clear()
