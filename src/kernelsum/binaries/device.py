"""Hash the GPU code in NVIDIA's fatbins and in clang's offload bundles, for each architecture.

LLVM documents its bundles. NVIDIA does not document fatbins, so the tests compare with cuobjdump.
"""

import hashlib
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kernelsum.binaries.elf import Elf
from kernelsum.binaries.files import UnreadableBinary
from kernelsum.errors import LimitError
from kernelsum.trees import compression
from kernelsum.trees.compression import Cursor, DamagedStream

# The magic number of a fatbin, with the only version and header size that are known.
_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_BUNDLE = b"CCOB"
# How a fatbin or a bundle starts.
CONTAINER_MAGIC = (_FATBIN, _BUNDLE, _COMPRESSED_BUNDLE)

_NUMBER = struct.Struct("<Q")
_FATBIN_ENTRY = struct.Struct("<H2xIQ4xIII8xQ")
_OPTIONS_PLACE = struct.Struct("<II")
_LONGEST_HEADER = 1 << 20
_PREFIX_BY_KIND = {1: "compute", 2: "sm", 8: "lto"}
_SUFFIX_BY_FLAG = {0x100000: "a", 0x200000: "f"}

# The offset and the size of a code object, and the length of its target's name.
_BUNDLE_ENTRY = struct.Struct("<QQQ")
_MOST_BUNDLE_ENTRIES = 1024
_LONGEST_TARGET = 1024
# The magic, the version and the method of compression.
_COMPRESSION = struct.Struct("<4xHH")
# What follows in each version. The one number that is read is the size of the inflated bundle.
_INFLATED_SIZE_BY_VERSION = {1: struct.Struct("<I8x"), 2: struct.Struct("<4xI8x"), 3: struct.Struct("<8xQ8x")}
_ZLIB = 0
_ZSTD = 1
_ZLIB_INPUT_BYTES = 16 << 10
_ZLIB_OUTPUT_BYTES = 1 << 20

_MOST_CODE_OBJECTS = 200_000
_MOST_ARCHITECTURES = 256
_MOST_INFLATED_BYTES = 32 << 30
_PROCESSOR = re.compile(rb"(?<=-)(?:gfx\d+(?:-\d+)?-generic|gfx[0-9a-f]+|sm_\d+[af]?|amdgcnspirv)\b")
_AMD_TARGET = re.compile(rb"amdgcn-amd-amdhsa--(gfx\d+(?:-\d+)?-generic|gfx[0-9a-f]{3,4})")
_LONGEST_MATCH = 64

# The flags of a cubin hold its architecture in their first byte, or from this version on in their second.
_CUBIN_ABI_WITH_SECOND_BYTE = 8
_OLD_CUBIN_SUFFIX_A = 0x800


class _FatbinEntry(NamedTuple):
    """The start of the header that comes before each cubin or PTX text in a fatbin."""

    kind: int
    header_size: int
    size: int
    # Where in the header the place of the compiler's options is given, or 0.
    options_at: int
    version: int
    architecture: int
    flags: int


class DeviceCode:
    """The digests of one file's code objects, by architecture."""

    def __init__(self) -> None:
        self._digests: dict[str, list[bytes]] = defaultdict(list)
        self._count = 0
        self._inflated_bytes = 0

    def by_architecture(self) -> dict[str, bytes]:
        """Return one digest for each architecture. The order in which objects were linked does not count."""
        return {name: digest_of(sorted(digests)) for name, digests in self._digests.items()}

    def add_containers(self, chunks: Iterable[bytes]) -> None:
        """Add the fatbins and bundles in a stream. Anything but zeros between them makes it unreadable."""
        cursor = Cursor(chunks)
        try:
            while compression.skip_zeros(cursor):
                head = cursor.peek(len(_BUNDLE))
                if head.startswith(_FATBIN):
                    self._add_fatbin(cursor)
                elif head.startswith(_COMPRESSED_BUNDLE):
                    self._add_compressed_bundle(cursor)
                else:
                    self._add_bundle(cursor)
        except (DamagedStream, LimitError, zlib.error) as error:
            raise UnreadableBinary(f"its GPU code {error}") from None

    def add_code_object(self, elf: Elf) -> None:
        """Add a whole file that is a cubin or an AMD code object.

        Only the compiler's notes give the architecture in full, so the file is searched for those.
        """
        architecture = None
        pattern = _AMD_TARGET
        if elf.header.e_machine == "EM_CUDA":
            architecture = _cubin_architecture(elf)
            pattern = re.compile(rb"-arch (%b[af]?) " % architecture.encode())
        search = Search(pattern)
        digest = digest_of(search.through(elf.file.chunks(0, elf.file.size)))
        if search.match:
            architecture = search.match[1].decode()
        if architecture is None:
            raise UnreadableBinary("it does not name its architecture")
        self._add(architecture, digest)

    def _add(self, architecture: str, digest: bytes) -> None:
        self._digests[architecture].append(digest)
        self._count += 1
        if self._count > _MOST_CODE_OBJECTS or len(self._digests) > _MOST_ARCHITECTURES:
            raise UnreadableBinary("it has too many code objects")

    def _add_fatbin(self, cursor: Cursor) -> None:
        cursor.read(len(_FATBIN))
        [size] = _unpack(_NUMBER, cursor)
        end = cursor.position + size
        while cursor.position < end:
            self._add_fatbin_entry(cursor)
        if cursor.position != end:
            raise UnreadableBinary("an entry runs past the end of its fatbin")

    def _add_fatbin_entry(self, cursor: Cursor) -> None:
        """Hash an entry's code and how it is to be compiled, but not the name of its source file."""
        start = _read_exactly(cursor, _FATBIN_ENTRY.size)
        entry = _FatbinEntry(*_FATBIN_ENTRY.unpack(start))
        if entry.kind not in _PREFIX_BY_KIND or not len(start) <= entry.header_size <= _LONGEST_HEADER:
            raise UnreadableBinary("a fatbin has an entry of an unknown form")
        header = start + _read_exactly(cursor, entry.header_size - len(start))
        settings = (entry.version, entry.flags, _compiler_options(header, entry.options_at))
        architecture = f"{_PREFIX_BY_KIND[entry.kind]}_{entry.architecture}"
        for flag, suffix in _SUFFIX_BY_FLAG.items():
            if entry.flags & flag:
                architecture += suffix
        self._add(architecture, digest_of(cursor.iter_exactly(entry.size), settings))

    def _add_bundle(self, cursor: Cursor) -> None:
        start = cursor.position
        if cursor.read(len(_BUNDLE)) != _BUNDLE:
            raise UnreadableBinary("its GPU code is in an unknown form")
        [count] = _unpack(_NUMBER, cursor)
        if count > _MOST_BUNDLE_ENTRIES:
            raise UnreadableBinary("a bundle has too many entries")
        entries = []
        for _ in range(count):
            offset, size, target_length = _unpack(_BUNDLE_ENTRY, cursor)
            if target_length > _LONGEST_TARGET:
                raise UnreadableBinary("a bundle has a target whose name is too long")
            target = _read_exactly(cursor, target_length)
            # The host's entry is empty.
            if size:
                entries.append((start + offset, size, target))
        for position, size, target in sorted(entries):
            processor = _PROCESSOR.search(target)
            if position < cursor.position or processor is None:
                raise UnreadableBinary("a bundle has an entry of an unknown form")
            cursor.move_to(position)
            # Features such as xnack follow the processor, and decide which GPUs can run the code.
            features = target[processor.end() :]
            self._add(processor[0].decode(), digest_of(cursor.iter_exactly(size), features))

    def _add_compressed_bundle(self, cursor: Cursor) -> None:
        version, method = _unpack(_COMPRESSION, cursor)
        if version not in _INFLATED_SIZE_BY_VERSION or method not in (_ZLIB, _ZSTD):
            raise UnreadableBinary("a bundle is compressed in an unknown way")
        [size] = _unpack(_INFLATED_SIZE_BY_VERSION[version], cursor)
        self._inflated_bytes += size
        if self._inflated_bytes > _MOST_INFLATED_BYTES:
            raise UnreadableBinary("its bundles are too large")
        inflated = Cursor(
            _inflate_zlib(cursor) if method == _ZLIB else compression.inflate_frame(cursor, "zstd")
        )
        bundle = Cursor(inflated.iter_exactly(size))
        self._add_bundle(bundle)
        if compression.skip_zeros(bundle) or inflated.read(1):
            raise UnreadableBinary("other data follows a compressed bundle")


class Search:
    """A search for a short pattern in chunks that are being read for another purpose."""

    def __init__(self, pattern: re.Pattern[bytes]) -> None:
        self._pattern = pattern
        self.match: re.Match[bytes] | None = None

    def through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass chunks through, and keep the first match."""
        tail = b""
        for chunk in chunks:
            if self.match is None:
                text = tail + chunk
                self.match = self._pattern.search(text)
                tail = text[-_LONGEST_MATCH:]
            yield chunk


def digest_of(chunks: Iterable[bytes], facts: object = None) -> bytes:
    """Return the sha256 of some bytes, together with facts about them that have a stable `repr`."""
    hasher = hashlib.sha256(f"{facts!a}\n".encode())
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.digest()


def _cubin_architecture(elf: Elf) -> str:
    flags = elf.header.e_flags
    if elf.header.e_ident.EI_ABIVERSION >= _CUBIN_ABI_WITH_SECOND_BYTE:
        return f"sm_{flags >> 8 & 0xFF}"
    suffix = "a" if flags & _OLD_CUBIN_SUFFIX_A else ""
    return f"sm_{flags & 0xFF}{suffix}"


def _compiler_options(header: bytes, options_at: int) -> bytes:
    """Return the options with which the driver is to compile an entry's PTX."""
    if options_at == 0:
        return b""
    if options_at + _OPTIONS_PLACE.size > len(header):
        raise UnreadableBinary("an entry's options lie outside its header")
    offset, size = _OPTIONS_PLACE.unpack_from(header, options_at)
    return header[offset : offset + size]


def _inflate_zlib(cursor: Cursor) -> Iterator[bytes]:
    """Decompress one zlib stream, and leave the cursor just after it."""
    decompressor = zlib.decompressobj()
    while not decompressor.eof:
        data = decompressor.unconsumed_tail or cursor.read_some(_ZLIB_INPUT_BYTES)
        if not data:
            raise DamagedStream(compression.CUT_SHORT)
        yield decompressor.decompress(data, _ZLIB_OUTPUT_BYTES)
    cursor.unread(decompressor.unused_data)


def _read_exactly(cursor: Cursor, count: int) -> bytes:
    return b"".join(cursor.iter_exactly(count))


def _unpack(layout: struct.Struct, cursor: Cursor) -> tuple[Any, ...]:
    return layout.unpack(_read_exactly(cursor, layout.size))
