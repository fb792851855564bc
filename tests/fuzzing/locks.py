"""Fuzz targets for the lock readers."""

from contextlib import suppress

from tests.locks.samples import HOST, LOCKS, WHEEL, A


def locks(data, folder):
    from kernelsum.core import digests
    from kernelsum.errors import UsageError
    from kernelsum.locks import is_lock, read_lock, same_version

    is_lock(data.decode(errors="surrogateescape"))
    (folder / "lock").write_bytes(data)
    with suppress(UsageError):
        for package in read_lock(str(folder / "lock")).packages:
            assert package.name and same_version(package.version or "", package.version or "")
            assert all(
                name in digests.STRONG and len(raw) == digests.SIZES[name] for name, raw in package.hashes
            )


TARGETS = {"locks": locks}


def seeds(name="locks"):
    yield from (text.encode() for text in LOCKS.values())
    yield f"./{WHEEL}[a] --hash 'sha256:{A}'\n-e git+{HOST}/a#egg=a\nb>=1,<2\n-c lock\n".encode()
    yield f"{HOST}/{WHEEL}#sha256={A}\n".encode("utf-16")
    yield (
        '[[package]]\nname = "a"\nversion = "1"\n[metadata]\ncontent-hash = "1"\n'
        f'[metadata.files]\na = [{{file = "{WHEEL}", hash = "sha256:{A}"}}]\n'
    ).encode()
