"""Fuzz targets for the readers of GPU code and of ELF files."""

import _struct
from contextlib import suppress
from pathlib import Path

from kernelsum.binaries import code, elf, search_path, stripping
from kernelsum.binaries.files import UnreadableBinary
from kernelsum.binaries.image import read_image
from tests.binaries.made import bundle, compressed, fatbin, in_memory, tiny_library

_FATBIN = fatbin({"sm_90a": b"cubin", "compute_80": b"ptx"}, b"k.cu", b"-O1")
_BUNDLE = bundle({"gfx90a:xnack-": b"one", "gfx11-generic": b"two"})


def fatbins(data, folder):
    with suppress(UnreadableBinary):
        digests = code.read_code(in_memory(data))
        assert not code.compare(digests, digests).gpu_differs


def libraries(data, folder):
    """Read the data as an original, and then as a file that is judged against each seed."""
    fatbins(data, folder)
    for reader in (elf.is_whole, read_image, search_path.read_linking):
        with suppress(UnreadableBinary):
            reader(in_memory(data))
    for image, linking in _ORIGINALS:
        with suppress(UnreadableBinary):
            stripping.loads_the_same(image, in_memory(data))
        if linking:
            with suppress(UnreadableBinary):
                search_path.read_new_search_path(image, linking, in_memory(data))


TARGETS = {"fatbins": fatbins, "libraries": libraries}


def _real_libraries():
    """Yield one of Python's own extensions, where those are ELF files."""
    path = Path(getattr(_struct, "__file__", ""))
    if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
        yield path.read_bytes()


def seeds(name):
    if name == "fatbins":
        yield _FATBIN + bytes(8) + _FATBIN
        yield _BUNDLE + bytes(8) + _BUNDLE
        for version, method in ((1, "zlib"), (2, "zstd"), (3, "zstd")):
            yield compressed(_BUNDLE, version, method) + compressed(_BUNDLE)
    else:
        yield tiny_library(_FATBIN)
        yield tiny_library(_BUNDLE, section=b".hip_fatbin")
        yield tiny_library(b"-arch sm_0a ", machine=190)
        yield tiny_library(b"amdgcn-amd-amdhsa--gfx90a", machine=224)
        yield from _real_libraries()


_ORIGINALS = [(read_image(in_memory(tiny_library(_FATBIN))), None)]
_ORIGINALS += [
    (read_image(in_memory(data)), search_path.read_linking(in_memory(data))) for data in _real_libraries()
]
