"""Hash the small files that the parent process asks for, until the input ends.

This is the script of a hashing child. Its arguments are the modules that it may load, each as a name and a
file. They are the parent's own modules, so no folder is added to sys.path, where the files under test could
stand in for the standard library.
"""

import marshal
import sys
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from io import BufferedIOBase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from kernelsum.hashing.small import Window

# What the child writes once it has loaded its modules.
READY = b"kernelsum child"
_LENGTH_BYTES = 8


def serve(questions: BufferedIOBase, answers: BufferedIOBase, arguments: list[str]) -> None:
    """Load the modules that `arguments` name, and answer questions. Raise EOFError when they end."""
    names, locations = arguments[::2], arguments[1::2]
    for name, location in zip(names, locations, strict=True):
        _load_module(name, location)
    # A child that cannot import what it needs must fail before it greets.
    import_module("kernelsum.hashing.small")

    answers.write(READY)
    answers.flush()
    while True:
        question = receive(questions)
        assert isinstance(question, tuple)
        prefix, paths, algorithms, use_lanes, thread_count = question
        locations = [prefix + path for path in paths]
        send(answers, _hash_on_threads(locations, algorithms, use_lanes, thread_count))


def _hash_on_threads(
    locations: Sequence[str], algorithms: Sequence[str], use_lanes: bool, thread_count: int
) -> list[Window]:
    """Hash small files, with up to `thread_count` requests to the file system in flight."""
    from kernelsum.hashing.small import hash_small, read_small

    if thread_count == 1:
        return list(hash_small(read_small, locations, algorithms, use_lanes))

    def hash_share(first: int) -> list[Window]:
        """Hash one file in every `thread_count`, and give the results their indexes in the whole batch."""
        share = locations[first::thread_count]
        windows = []
        for indexes, sizes, digests in hash_small(read_small, share, algorithms, use_lanes):
            windows.append(([first + index * thread_count for index in indexes], sizes, digests))
        return windows

    shares = _pool(thread_count).map(hash_share, range(thread_count))
    return [window for share in shares for window in share]


@lru_cache(maxsize=1)
def _pool(thread_count: int) -> Executor:
    """Return a pool that lasts until another size is wanted. Starting threads takes as long as a batch."""
    # Only a slow file system needs this import.
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_count)


def _load_module(name: str, location: str) -> None:
    spec = spec_from_file_location(name, location)
    assert spec and spec.loader
    module = module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)


def send(pipe: BufferedIOBase, value: object) -> None:
    """Write one marshalled value, after its length."""
    data = marshal.dumps(value)  # type: ignore[arg-type]
    pipe.write(len(data).to_bytes(_LENGTH_BYTES, "little") + data)
    pipe.flush()


def receive(pipe: BufferedIOBase) -> object:
    """Read one value. Raise EOFError if the other end has gone, even in the middle of the value."""
    length = int.from_bytes(pipe.read(_LENGTH_BYTES), "little")
    return marshal.loads(pipe.read(length))


if __name__ == "__main__":  # pragma: no cover (it runs under -S, where nothing measures it)
    serve(open(0, "rb"), open(1, "wb"), sys.argv[1:])  # noqa: SIM115
