"""Decide whether a bytecode cache is the compilation of its source.

This is the script of a child interpreter, which may be any Python from 3.9 on. It imports only the standard
library, and pytest from the folders that are its arguments. Nothing is ever executed, but unmarshalling a
hostile file can crash or hang the process.

A request is a line of JSON, then the bytes of the cache and of its source. An answer is a line that holds a
value of `caches.CacheOutcome`.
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
# A header (PEP 552) has a magic number and flags, then the source's hash or else its time and size.
_HEADER_BYTES = 16
_HASH_BASED = 0b01
_CHECKED_HASH = 0b11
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


def main() -> None:
    """Greet the parent, and answer its requests until the input ends."""
    _limit_memory()
    # The folders go at the end, so that nothing in them can stand in for the standard library.
    sys.path += sys.argv[1:]
    version = ".".join(map(str, sys.version_info)).replace(".final.0", "")
    print("ready", version, sys.implementation.cache_tag, flush=True)
    requests = sys.stdin.buffer
    for line in requests:
        cache_size, source_size, *options = json.loads(line)
        data = requests.read(cache_size)
        source = requests.read(source_size)
        # This timer ends the process even if it hangs inside marshal.
        faulthandler.dump_traceback_later(_SECONDS_PER_FILE, exit=True)
        print(check(data, source, *options), flush=True)
        faulthandler.cancel_dump_traceback_later()


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        soft_limit = _MEMORY_BYTES
        if hard_limit >= 0:
            soft_limit = min(hard_limit, _MEMORY_BYTES)
        resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))


def check(data: bytes, source: bytes, file_name: str, level: int, pytest: str) -> str:
    """Return the outcome for one cache. `pytest` is the version of pytest that wrote the cache, or ""."""
    if data[:4] != MAGIC_NUMBER:
        return "no-python"
    if not _would_be_loaded(data, source):
        return "harmless"
    if pytest and not _has_pytest(pytest):
        return "no-pytest"
    try:
        return _compare(data[_HEADER_BYTES:], _compilations(source, file_name, level, pytest))
    except (MemoryError, RecursionError):
        return "unfinished"
    except Exception:
        return "differs"


def _would_be_loaded(data: bytes, source: bytes) -> bool:
    """Tell whether Python could accept a cache's header. The time is ignored, since anyone can set it."""
    flags = int.from_bytes(data[4:8], "little")
    if flags > _CHECKED_HASH:
        return False
    if flags == _CHECKED_HASH:
        return data[8:16] == source_hash(source)
    if flags & _HASH_BASED:
        # Python loads a cache with an unchecked hash whatever the source holds.
        return True
    return int.from_bytes(data[12:16], "little") == len(source)


def _has_pytest(version: str) -> bool:
    try:
        return bool(import_module("_pytest.assertion.rewrite").version == version)
    except Exception:
        return False


def _compilations(source: bytes, file_name: str, level: int, pytest: str) -> Iterator[CodeType]:
    """Yield each code object that an honest cache of the source may hold."""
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
    """Return the outcome of comparing a cache's body with each honest compilation."""
    for expected in compilations:
        honest_body = marshal.dumps(expected)
        if honest_body == body:
            return "same"
        try:
            actual = marshal.loads(body)
        except MemoryError:
            # If there is room for an honest body, this one claimed a size that it does not have.
            marshal.loads(honest_body)
            return "rejected"
        except Exception:
            return "rejected"
        if not isinstance(actual, CodeType):
            return "rejected"
        if _is_same(expected, actual, actual.co_filename):
            return "same"
    return "differs"


def _is_same(expected: object, actual: object, file_name: str) -> bool:
    """Tell whether two code objects or constants are the same.

    `==` will not do: it takes 1 for True, skips qualified names and rejects a NaN.
    """
    if type(expected) is not type(actual):
        return False
    if isinstance(expected, CodeType) and isinstance(actual, CodeType):
        return _is_same_code(expected, actual, file_name)
    if isinstance(expected, tuple) and isinstance(actual, tuple):
        if len(expected) != len(actual):
            return False
        return all(_is_same(member, actual[index], file_name) for index, member in enumerate(expected))
    if isinstance(expected, frozenset) and isinstance(actual, frozenset):
        return sorted(map(_serialise, expected)) == sorted(map(_serialise, actual))
    return _serialise(expected) == _serialise(actual)


def _is_same_code(expected: CodeType, actual: CodeType, file_name: str) -> bool:
    # Import repairs only the module's file name. Triton would read a kernel's source from any other name.
    return (
        actual.co_filename == file_name
        and all(getattr(expected, name, None) == getattr(actual, name, None) for name in _FIELDS)
        and _variable_order(expected) == _variable_order(actual)
        and _is_same(expected.co_consts, actual.co_consts, file_name)
    )


def _serialise(constant: object) -> bytes:
    """Return bytes that are equal for equal constants. Version 2 of marshal has no references to vary."""
    if isinstance(constant, slice):
        constant = (constant.start, constant.stop, constant.step)
    return marshal.dumps(constant, 2)  # type: ignore[arg-type]


def _variable_order(code: CodeType) -> list[str]:
    """Return the order of locals, cells and free variables, which share one numbering since 3.11."""
    name_of = getattr(code, "_varname_from_oparg", None)
    if name_of is None:
        return []
    count = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    return [name_of(index) for index in range(count)]


if __name__ == "__main__":
    main()
