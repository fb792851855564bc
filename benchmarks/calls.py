"""The library benchmarks. They run in a process of their own, with imports warm, and print JSON."""

import hashlib
import json
import os
import sys
import threading
from pathlib import Path

from kernels._rust import Digest, Metadata

import kernelsum
from benchmarks.timing import medians, timed


def verify(folder, rounds):
    files = [path for path in folder.iterdir() if path.name != "metadata.json"]
    total = sum(path.stat().st_size for path in files)
    block, cores = bytes(1 << 18), len(os.sched_getaffinity(0))

    def ours():
        report = kernelsum.verify(folder)
        assert report.ok and report.files_verified == len(files)

    def kernels():
        digest = Metadata.read_from_file(folder / "metadata.json").digest
        digest.validate(Digest.hash_variant(digest.algorithm, folder))

    def hash_share():
        hasher = hashlib.sha256()
        for _ in range(total // len(block) // cores):
            hasher.update(block)

    def hashing_limit():
        threads = [threading.Thread(target=hash_share) for _ in range(cores)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return medians([timed(ours), timed(kernels), timed(hashing_limit)], rounds)


def read_bytes(folder, rounds):
    path = min(folder.glob("*.cubin"), key=lambda path: abs(path.stat().st_size - 100_000))
    name, location, expected = path.name, str(path), hashlib.sha256(path.read_bytes()).digest()
    package = kernelsum.open_package(folder)
    assert package.read_bytes(name) == path.read_bytes()

    def by_hand():
        with open(location, "rb") as file:
            assert hashlib.sha256(file.read()).digest() == expected

    return medians([timed(lambda: package.read_bytes(name), 2000), timed(by_hand, 2000)], rounds)


if __name__ == "__main__":
    benchmark = {"verify": verify, "read_bytes": read_bytes}[sys.argv[1]]
    print(json.dumps(benchmark(Path(sys.argv[2]), int(sys.argv[3]))))
