"""Decide whether a bytecode cache is its source's compilation.

This runs as a script in a child interpreter, which may be another Python, so it imports only the
standard library. Unmarshalling a hostile file can crash or hang a process; nothing is ever executed.
It reads one JSON request a line and writes one verdict a line.
"""

from __future__ import annotations

import faulthandler
import json
import marshal
import os
import struct
import sys
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType

_SECONDS_PER_FILE = 120
_MEMORY_BYTES = 2 << 30
_HEADER_BYTES = 16
_TIMESTAMP, _UNCHECKED_HASH, _CHECKED_HASH = 0, 1, 3
# Python 3.7 gave the header its flags field.
_FIRST_MAGIC_WITH_FLAGS = 3392
# Line tables are left out: they differ between patch releases, and change nothing that runs.
_FIELDS = (
    "co_code",
    "_co_code_adaptive",
    "co_exceptiontable",
    "co_argcount",
    "co_posonlyargcount",
    "co_kwonlyargcount",
    "co_nlocals",
    "co_stacksize",
    "co_flags",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_cellvars",
    "co_name",
    "co_qualname",
    "co_firstlineno",
)


def check(cache: str, source: str, tag: str, level: int) -> str:
    # Asking the disk, not a listing, finds the source just as Python would where case is ignored.
    source = next((path for path in (source, source + "w") if os.path.isfile(path)), "")
    if not source:
        return "harmless"
    with open(cache, "rb") as file:
        header = file.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES:
            return "harmless"
        magic, flags, _, size = struct.unpack("<H2xIII", header)
        stale = not flags & 1 and size != os.path.getsize(source) & 0xFFFFFFFF
        if stale and flags == _TIMESTAMP and magic >= _FIRST_MAGIC_WITH_FLAGS:
            return "harmless"
        if tag != sys.implementation.cache_tag or header[:4] != MAGIC_NUMBER:
            return "foreign"
        body = file.read()
    with open(source, "rb") as file:
        text = file.read()
    if stale or flags > _CHECKED_HASH or (flags == _CHECKED_HASH and header[8:] != source_hash(text)):
        return "harmless"
    try:
        expected = compile(text, source, "exec", dont_inherit=True, optimize=min(level, 2))
        if marshal.dumps(expected) == body:
            return "same"
        found = marshal.loads(body)
        return "same" if _same(expected, found, getattr(found, "co_filename", "")) else "differs"
    except Exception:
        return "differs"


def _same(expected: object, found: object, file_name: str) -> bool:
    """Stricter than `==`, which takes 1 for True, skips qualified names and rejects a NaN."""
    if type(expected) is not type(found):
        return False
    if isinstance(expected, CodeType) and isinstance(found, CodeType):
        # Import repairs the module's file name only. Triton reads a kernel's source through any other.
        return (
            found.co_filename == file_name
            and all(getattr(expected, name, None) == getattr(found, name, None) for name in _FIELDS)
            and _slots(expected) == _slots(found)
            and _same(expected.co_consts, found.co_consts, file_name)
        )
    if isinstance(expected, tuple) and isinstance(found, tuple):
        return len(expected) == len(found) and all(
            _same(a, found[i], file_name) for i, a in enumerate(expected)
        )
    if isinstance(expected, frozenset) and isinstance(found, frozenset):
        return sorted(map(_spelt, expected)) == sorted(map(_spelt, found))
    return _spelt(expected) == _spelt(found)


def _spelt(constant: object) -> bytes:
    """Version 2 writes no references and no interning, so equal constants give equal bytes."""
    if isinstance(constant, slice):
        constant = (constant.start, constant.stop, constant.step)
    return marshal.dumps(constant, 2)  # type: ignore[arg-type]


def _slots(code: CodeType) -> list[str]:
    """The order of locals, cells and free variables, which share one numbering since 3.11."""
    name_of = getattr(code, "_varname_from_oparg", None)
    count = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    return [name_of(index) for index in range(count)] if name_of else []


def main() -> None:
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(
            resource.RLIMIT_AS, (_MEMORY_BYTES if most < 0 else min(most, _MEMORY_BYTES), most)
        )
    print(f"ready {sys.version.split()[0]}", flush=True)
    for request in sys.stdin:
        faulthandler.dump_traceback_later(_SECONDS_PER_FILE, exit=True)
        try:
            verdict = check(*json.loads(request))
        except OSError as error:
            verdict = f"unreadable {error.strerror}"
        except MemoryError:
            verdict = "differs"
        print(verdict, flush=True)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
