"""The program of a child process: it hashes the small files that it is asked for, until its input ends.

Its arguments are the modules that it may load, each as a name and a file. They are the parent's own, so no
folder is added to sys.path, where the files under test could stand in for the standard library.
"""

import marshal
import sys
from importlib.util import module_from_spec, spec_from_file_location
from io import BufferedIOBase

READY = b"kernelsum child"
_LENGTH_BYTES = 8


def send(pipe: BufferedIOBase, value: object) -> None:
    data = marshal.dumps(value)  # type: ignore[arg-type]
    pipe.write(len(data).to_bytes(_LENGTH_BYTES, "little") + data)
    pipe.flush()


def receive(pipe: BufferedIOBase) -> object:
    """Raises EOFError if the other end has gone, even in the middle of a value."""
    return marshal.loads(pipe.read(int.from_bytes(pipe.read(_LENGTH_BYTES), "little")))


def _serve(questions: BufferedIOBase, answers: BufferedIOBase, modules: list[str]) -> None:
    for name, location in zip(modules[::2], modules[1::2], strict=True):
        spec = spec_from_file_location(name, location)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    from kernelsum.hashing import small

    answers.write(READY)
    answers.flush()
    while True:
        question = receive(questions)
        assert isinstance(question, tuple)
        lead, paths, algorithms, use_lanes = question
        places = [lead + path for path in paths]
        send(answers, list(small.hash_small(small.read_small, places, algorithms, use_lanes)))


if __name__ == "__main__":  # pragma: no cover (it runs under -S, where nothing measures it)
    _serve(open(0, "rb"), open(1, "wb"), sys.argv[1:])  # noqa: SIM115
