"""Read the headers of an ELF file.

pyelftools decodes each structure. Its `ELFFile` is not used, because that seeks all over a file and believes
the sizes that it finds there.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.structs import ELFStructs

from kernelsum.binaries import ELF_MAGIC
from kernelsum.binaries.files import BinaryFile, UnreadableBinary

_IDENTITY_BYTES = 16
_CLASS_AT = 4
_BYTE_ORDER_AT = 5
_BITS_BY_CLASS = {1: 32, 2: 64}
_LITTLE_ENDIAN = 1
_GPU_MACHINES = ("EM_CUDA", "EM_AMDGPU")
_MOST_SEGMENTS = 256
_LONGEST_SECTION_NAME = 256


class Segment(NamedTuple):
    """A program header, which is what the loader reads."""

    # A name such as PT_LOAD, or the number of a type that pyelftools does not know.
    type: str | int
    rights: int
    offset: int
    address: int
    file_size: int
    size: int
    alignment: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def shift(self) -> int:
        """Return what must be added to an address of the segment to get its offset in the file."""
        return self.offset - self.address


class Section(NamedTuple):
    """A section header. Linkers and debuggers read these, and the loader does not."""

    name: str
    type: str | int
    flags: int
    offset: int
    address: int
    size: int
    alignment: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def has_bytes_in_file(self) -> bool:
        return self.type not in ("SHT_NOBITS", "SHT_NULL")

    @property
    def is_executable(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_EXECINSTR)

    @property
    def is_loaded(self) -> bool:
        """Tell whether the section takes up addresses. Each thread has its own copy of .tbss elsewhere."""
        if self.flags & SH_FLAGS.SHF_TLS and not self.has_bytes_in_file:
            return False
        return bool(self.flags & SH_FLAGS.SHF_ALLOC) and self.size > 0


class Elf:
    """An ELF file. Each table is read when it is first needed, and raises UnreadableBinary if it is bad."""

    def __init__(self, file: BinaryFile) -> None:
        self.file = file
        identity = file.table(0, _IDENTITY_BYTES)
        if not identity.startswith(ELF_MAGIC) or identity[_CLASS_AT] not in _BITS_BY_CLASS:
            raise UnreadableBinary("it is not an ELF file")
        is_little_endian = identity[_BYTE_ORDER_AT] == _LITTLE_ENDIAN
        self.structs = _structures(is_little_endian, _BITS_BY_CLASS[identity[_CLASS_AT]])
        self.header_size: int = self.structs.Elf_Ehdr.sizeof()
        [self.header] = parse_rows(self.structs.Elf_Ehdr, file.table(0, self.header_size))
        self._identity = identity

    @property
    def is_gpu_code(self) -> bool:
        """Tell whether this is a cubin or an AMD code object. A driver loads those by their sections."""
        return self.header.e_machine in _GPU_MACHINES

    @property
    def is_host_program(self) -> bool:
        """Tell whether this is a library or an executable, which is loaded by its program headers."""
        return self.header.e_type in ("ET_DYN", "ET_EXEC") and not self.is_gpu_code

    @property
    def startup_facts(self) -> tuple[object, ...]:
        """Return all that the loader takes from the ELF header, but for where the program headers are."""
        header = self.header
        return (
            self._identity,
            header.e_type,
            header.e_machine,
            header.e_version,
            header.e_flags,
            header.e_entry,
        )

    @property
    def segment_table(self) -> range:
        """Return the offsets of the program headers."""
        header = self.header
        return range(header.e_phoff, header.e_phoff + header.e_phnum * header.e_phentsize)

    @property
    def section_table(self) -> range:
        """Return the offsets of the section headers."""
        header = self.header
        return range(header.e_shoff, header.e_shoff + header.e_shnum * header.e_shentsize)

    @property
    def loader_tables(self) -> list[range]:
        """Return the offsets of the headers that the loader reads."""
        return [range(self.header_size), self.segment_table]

    @property
    def segment_addresses(self) -> list[range]:
        return [range(segment.address, segment.end) for segment in self.segments_of("PT_LOAD")]

    @cached_property
    def segments(self) -> list[Segment]:
        header = self.header
        if header.e_phnum > _MOST_SEGMENTS:
            raise UnreadableBinary("it has too many segments")
        rows = self._read_table(self.structs.Elf_Phdr, header.e_phoff, header.e_phnum, header.e_phentsize)
        return [
            Segment(
                row.p_type, row.p_flags, row.p_offset, row.p_vaddr, row.p_filesz, row.p_memsz, row.p_align
            )
            for row in rows
        ]

    def segments_of(self, segment_type: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == segment_type]

    @cached_property
    def sections(self) -> list[Section]:
        header = self.header
        rows = self._read_table(self.structs.Elf_Shdr, header.e_shoff, header.e_shnum, header.e_shentsize)
        if not rows:
            return []
        if header.e_shstrndx >= len(rows):
            raise UnreadableBinary("its sections have no names")
        names = self.file.table(rows[header.e_shstrndx].sh_offset, rows[header.e_shstrndx].sh_size)
        sections = []
        for row in rows:
            name = string_at(names, row.sh_name, _LONGEST_SECTION_NAME)
            sections.append(
                Section(
                    name, row.sh_type, row.sh_flags, row.sh_offset, row.sh_addr, row.sh_size, row.sh_addralign
                )
            )
        return sections

    @property
    def loaded_sections(self) -> list[Section]:
        """Return the sections that take up addresses, in the order of those addresses."""
        loaded = [section for section in self.sections if section.is_loaded]
        loaded.sort(key=lambda section: section.address)
        if any(first.end > second.address for first, second in pairwise(loaded)):
            raise UnreadableBinary("its sections overlap")
        return loaded

    @property
    def end_of_content(self) -> int:
        """Return the offset at which the last segment or section ends, or 0 if there is none."""
        ends = [segment.offset + segment.file_size for segment in self.segments if segment.file_size]
        ends += [section.offset + section.size for section in self.sections if section.has_bytes_in_file]
        return max(ends, default=0)

    def _read_table(self, structure: Any, offset: int, count: int, row_size: int) -> list[Any]:
        if count == 0:
            return []
        if row_size != structure.sizeof():
            raise UnreadableBinary("a table has rows of the wrong size")
        return list(parse_rows(structure, self.file.table(offset, count * row_size)))


def is_whole(file: BinaryFile) -> bool:
    """Tell whether all that an ELF file's headers describe lies within it, so that its end is not cut off."""
    return 0 < Elf(file).end_of_content <= file.size


def parse_rows(structure: Any, table: bytes) -> Iterator[Any]:
    """Decode a table whose rows are one of pyelftools' structures."""
    row_size = structure.sizeof()
    try:
        for start in range(0, len(table), row_size):
            yield structure.parse(table[start : start + row_size])
    except ConstructError as error:
        raise UnreadableBinary(f"a table does not parse: {error}") from None


def string_at(strings: bytes, offset: int, limit: int) -> str:
    """Return up to `limit` bytes of a string in a string table, decoded as file names are."""
    text, _, _ = strings[offset : offset + limit].partition(b"\0")
    return text.decode(errors="surrogateescape")


@cache
def _structures(is_little_endian: bool, bits: int) -> Any:
    structures = ELFStructs(is_little_endian, bits)
    structures.create_basic_structs()
    structures.create_advanced_structs()
    return structures
