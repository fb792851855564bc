"""Hash the host code and the GPU code of a file apart, and compare two files by those digests."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kernelsum.binaries import ELF_MAGIC
from kernelsum.binaries.device import CONTAINER_MAGIC, DeviceCode, Search, digest_of
from kernelsum.binaries.elf import Elf, Section
from kernelsum.binaries.files import BinaryFile, UnreadableBinary
from kernelsum.binaries.memory import MemoryMap
from kernelsum.core.diff import BinaryDiff, CodeChange, sort_architectures
from kernelsum.trees import magic

_DEVICE_SECTIONS = (".nv_fatbin", "__nv_relfatbin", ".hip_fatbin")
_BUILD_ID = ".note.gnu.build-id"
# Searching is slower than hashing. Data of more than this size is assumed to hold GPU code.
_MOST_BYTES_SEARCHED = 32 << 20
# Some libraries keep GPU code among their constants, and hand it to the driver themselves. These are the
# starts of a fatbin, a bundle, a compressed bundle, a cubin or AMD code object, and PTX.
_EMBEDDED_GPU_CODE = (
    rb"\x50\xed\x55\xba\x01\x00\x10\x00",
    rb"__CLANG_OFFLOAD_BUNDLE__[^\0]\0{7}",
    rb"CCOB[\x01-\x03]\0[\0\x01]\0",
    rb"\x7fELF\x02\x01\x01(?s:.{11})[\xbe\xe0]\0",
    rb"\n\.target sm_\d",
)


class Code(NamedTuple):
    """The digests of what a file would run."""

    # None for a file that holds only GPU code.
    host: bytes | None = None
    gpu: Mapping[str, bytes] = {}
    # The digests of the host's sections that seem to hold GPU code too, which could not be told apart.
    mixed: frozenset[bytes] = frozenset()
    # Whether the file is of a type that is not read, such as a Python module or a Windows library.
    is_unknown: bool = False


# What a file that does not exist is compared as.
NO_CODE = Code()
UNKNOWN_TYPE = Code(is_unknown=True)


def read_code(file: BinaryFile) -> Code:
    """Hash the code in an ELF file, a fatbin or an offload bundle.

    Raise UnreadableBinary for a bad one, and for an archive or a compressed file, which may hold any code.
    """
    head = file.table(0, min(file.size, magic.HEAD_BYTES))
    if not head.startswith((ELF_MAGIC, *CONTAINER_MAGIC)):
        if magic.file_type_of(head) or magic.is_tar(head) or magic.describe_unsupported_image(head):
            raise UnreadableBinary("it holds other files")
        return UNKNOWN_TYPE
    device = DeviceCode()
    if head.startswith(CONTAINER_MAGIC):
        device.add_containers(file.chunks(0, file.size))
        return Code(gpu=device.by_architecture())
    elf = Elf(file)
    if elf.is_gpu_code:
        device.add_code_object(elf)
        return Code(gpu=device.by_architecture())
    return _read_host_program(elf)


def read_tables(file: BinaryFile) -> object:
    """Read the tables of an ELF file that `read_code` needs before it can hash anything."""
    elf = Elf(file)
    return elf.segments, elf.sections


def _read_host_program(elf: Elf) -> Code:
    """Hash the loaded sections of a library. Symbol tables and debug data are not among those.

    The bytes are taken from where the loader would find them, whatever offsets the sections claim.
    """
    memory = MemoryMap(elf)
    sections = [section for section in elf.loaded_sections if section.name != _BUILD_ID]
    if not elf.is_host_program or not sections:
        raise UnreadableBinary("it is not a library with sections")
    # Zeros cost a file nothing, so a small one could otherwise take hours to hash.
    if sum(section.size for section in sections if section.has_bytes_in_file) > elf.file.size:
        raise UnreadableBinary("its sections are larger than it is")
    device = DeviceCode()
    host_digests = []
    mixed = set()
    for section in sorted(sections, key=lambda section: memory.file_order(section.address)):
        if section.name in _DEVICE_SECTIONS and section.has_bytes_in_file:
            device.add_containers(memory.chunks(section.address, section.size))
            continue
        digest, holds_gpu_code = _hash_host_section(section, memory)
        rights = sorted({span.rights for span in memory.covering(section.address, section.size)})
        host_digests.append(digest_of([digest], (section.address, section.size, rights)))
        if holds_gpu_code:
            mixed.add(digest)
    stack_rights = [segment.rights for segment in elf.segments_of("PT_GNU_STACK")]
    host = digest_of(sorted(host_digests), (elf.startup_facts, stack_rights))
    return Code(host, device.by_architecture(), frozenset(mixed))


def _hash_host_section(section: Section, memory: MemoryMap) -> tuple[bytes, bool]:
    """Return the digest of a section, and whether the section seems to hold GPU code."""
    if not section.has_bytes_in_file:
        return b"", False
    chunks = memory.chunks(section.address, section.size)
    if section.type != "SHT_PROGBITS" or section.is_executable:
        return digest_of(chunks), False
    if section.size > _MOST_BYTES_SEARCHED:
        return digest_of(chunks), True
    # Each pattern starts with fixed bytes, so several searches are far quicker than one with choices.
    searches = [Search(re.compile(pattern)) for pattern in _EMBEDDED_GPU_CODE]
    for search in searches:
        chunks = search.through(chunks)
    digest = digest_of(chunks)
    return digest, any(search.match for search in searches)


def compare(old: Code, new: Code) -> BinaryDiff:
    """Say whether the host code changed, and what became of each architecture."""
    gpu: dict[str, CodeChange] = {}
    for architecture in sort_architectures({*old.gpu, *new.gpu}):
        if architecture not in old.gpu:
            gpu[architecture] = "added"
        elif architecture not in new.gpu:
            gpu[architecture] = "removed"
        elif old.gpu[architecture] == new.gpu[architecture]:
            gpu[architecture] = "same"
        else:
            gpu[architecture] = "changed"
    return BinaryDiff("same" if old.host == new.host else "changed", gpu)
