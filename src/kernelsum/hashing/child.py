"""Hash the small files that the parent process asks for, until the input ends.

This is the script of a hashing child. Its arguments are the modules that it may load, each as a name and a
file. They are the parent's own modules, so no folder is added to sys.path, where the files under test could
stand in for the standard library.
"""

import marshal
import sys
from importlib.util import module_from_spec, spec_from_file_location
from io import BufferedIOBase

# What the child writes once it has loaded its modules.
READY = b"kernelsum child"
_LENGTH_BYTES = 8


def serve(questions: BufferedIOBase, answers: BufferedIOBase, arguments: list[str]) -> None:
    """Load the modules that `arguments` name, and answer questions. Raise EOFError when they end."""
    names, locations = arguments[::2], arguments[1::2]
    for name, location in zip(names, locations, strict=True):
        _load_module(name, location)
    from kernelsum.hashing import small

    answers.write(READY)
    answers.flush()
    while True:
        question = receive(questions)
        assert isinstance(question, tuple)
        prefix, paths, algorithms, use_lanes = question
        locations = [prefix + path for path in paths]
        windows = small.hash_small(small.read_small, locations, algorithms, use_lanes)
        send(answers, list(windows))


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
