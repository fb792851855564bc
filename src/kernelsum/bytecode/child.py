"""Decide whether a bytecode cache is its source's compilation.

This runs as a script in a child interpreter, which may be another Python, so it imports only the
standard library, and pytest from the folders that are its arguments. Unmarshalling a hostile file can
crash or hang a process; nothing is ever executed. A request is a line of JSON, then the bytes of the
cache and of its source. An answer is a line.
"""

from __future__ import annotations

import faulthandler
import json
import marshal
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType, SimpleNamespace

_SECONDS_PER_FILE = 120
_MEMORY_BYTES = 2 << 30
_HEADER_BYTES = 16
_CHECKED_HASH = 3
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


def check(data: bytes, source: bytes, file_name: str, level: int, pytest: str) -> str:
    if data[:4] != MAGIC_NUMBER:
        return "no-python"
    flags, size = (int.from_bytes(data[at : at + 4], "little") for at in (4, 12))
    is_stale = not flags & 1 and size != len(source)
    if is_stale or flags > _CHECKED_HASH or (flags == _CHECKED_HASH and data[8:16] != source_hash(source)):
        return "harmless"
    if pytest and not _has_pytest(pytest):
        return "no-pytest"
    try:
        return _compare(data[_HEADER_BYTES:], _compilations(source, file_name, level, pytest))
    except (MemoryError, RecursionError):
        return "unfinished"
    except Exception:
        return "differs"


def _has_pytest(version: str) -> bool:
    try:
        return bool(import_module("_pytest.assertion.rewrite").version == version)
    except Exception:
        return False


def _compilations(source: bytes, file_name: str, level: int, pytest: str) -> Iterator[CodeType]:
    """Each thing that an honest cache may hold."""
    if not pytest:
        yield compile(source, file_name, "exec", dont_inherit=True, optimize=min(level, 2))
        return
    # The cache's name does not say whether enable_assertion_pass_hook was set.
    for has_hook in (False, True):
        config = SimpleNamespace(getini={"enable_assertion_pass_hook": has_hook}.get)
        module = import_module("ast").parse(source, file_name)
        import_module("_pytest.assertion.rewrite").rewrite_asserts(module, source, file_name, config)
        yield compile(module, file_name, "exec", dont_inherit=True)


def _compare(body: bytes, compilations: Iterator[CodeType]) -> str:
    for expected in compilations:
        honest = marshal.dumps(expected)
        if honest == body:
            return "same"
        try:
            found = marshal.loads(body)
        except MemoryError:
            # If there is room for an honest body, this one claimed a size that it does not have.
            marshal.loads(honest)
            return "rejected"
        except Exception:
            return "rejected"
        if not isinstance(found, CodeType):
            return "rejected"
        if _same(expected, found, found.co_filename):
            return "same"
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
    # At the end, so that nothing there can stand in for the standard library.
    sys.path += sys.argv[1:]
    version = ".".join(map(str, sys.version_info)).replace(".final.0", "")
    print("ready", version, sys.implementation.cache_tag, flush=True)
    requests = sys.stdin.buffer
    for line in requests:
        cache_bytes, source_bytes, *how = json.loads(line)
        data, source = requests.read(cache_bytes), requests.read(source_bytes)
        faulthandler.dump_traceback_later(_SECONDS_PER_FILE, exit=True)
        print(check(data, source, *how), flush=True)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
