"""Describe what the loader makes of an original library, so that another file can be held to it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernelsum.binaries.device import digest_of
from kernelsum.binaries.elf import Elf, Section, Segment
from kernelsum.binaries.files import BinaryFile, UnreadableBinary
from kernelsum.binaries.memory import SMALLEST_PAGE, MemoryMap, Span, size_of, without

# Between sections, linkers put zeros or trap instructions, and patchelf puts letters. strip writes zeros.
_FILLER = b"\0\xcc\xd4XZ"
_MACHINES_WITH_SMALL_PAGES = ("EM_386", "EM_X86_64")
_PAGE_SIZES = (SMALLEST_PAGE, 16 << 10, 64 << 10)


class Part(NamedTuple):
    """A range of the original's addresses: a section, a table of headers, or the gap between two."""

    address: int
    size: int
    section: Section | None = None
    # Whether the part holds nothing that the library uses, so that it may be zeroed or left out.
    is_padding: bool = False
    # Whether the part lies in no segment, and is mapped only because it shares a page with one.
    is_spare: bool = False
    # None for memory that starts as zeros.
    digest: bytes | None = None

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + self.size)

    def with_digest(self, digest: bytes, *, is_padding: bool) -> Part:
        return Part(self.address, self.size, self.section, is_padding, self.is_spare, digest)

    def is_held_at(self, address: int, memory: MemoryMap) -> bool:
        """Tell whether another file would have the part's bytes at an address."""
        if self.digest is None:
            return memory.are_zeros(memory.covering(address, self.size))
        return digest_of(memory.chunks(address, self.size)) == self.digest


class LoadedImage(NamedTuple):
    """What the loader makes of an original library."""

    startup_facts: tuple[object, ...]
    segments: Sequence[Segment]
    segment_table_offset: int
    # What is mapped, for each size of page with which the library can be loaded.
    spans_by_page_size: dict[int, list[Span]]
    parts: Sequence[Part]
    # Whether the file has data of its own that is not loaded, which it may read and run all the same.
    has_payload: bool

    @property
    def loaded_segments(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == "PT_LOAD"]


def read_image(file: BinaryFile) -> LoadedImage:
    """Hash each part of an original library as it would lie in memory."""
    elf = Elf(file)
    if not elf.is_host_program:
        raise UnreadableBinary("it is not loaded by its program headers")
    memory = MemoryMap(elf)
    parts = [_hash_part(part, elf, memory) for part in in_file_order(_divide(elf, memory), memory)]
    # What shares an executable page with a segment is no part of the library, but must stay empty if it is.
    used_parts = [part for part in parts if part.is_padding or not part.is_spare]
    spans = {page_size: MemoryMap(elf, page_size).spans for page_size in _page_sizes(elf)}
    return LoadedImage(
        elf.startup_facts, elf.segments, elf.header.e_phoff, spans, used_parts, _has_payload(elf)
    )


def _has_payload(elf: Elf) -> bool:
    """Tell whether a file has data that is not for the loader, nor for a linker or debugger.

    A packed program keeps its code there: after the ELF file's end, or in a section without the leading dot
    that ELF reserves for the system's tools.
    """
    for section in elf.sections:
        if section.has_bytes_in_file and not section.is_loaded and section.size and section.name[:1] != ".":
            return True
    end = min(max(elf.end_of_content, elf.section_table.stop), elf.file.size)
    return any(chunk.strip(b"\0") for chunk in elf.file.chunks(end, elf.file.size - end))


def in_file_order(parts: Iterable[Part], memory: MemoryMap) -> list[Part]:
    return sorted(parts, key=lambda part: memory.file_order(part.address))


def _divide(elf: Elf, memory: MemoryMap) -> list[Part]:
    """Divide the addresses of a library into parts, which have no digests yet."""
    parts = [Part(section.address, section.size, section) for section in elf.loaded_sections]
    in_sections = [part.addresses for part in parts]
    # patchelf may leave the section headers in a segment, where nothing reads them.
    headers = memory.addresses_of([*elf.loader_tables, elf.section_table])
    for addresses in headers:
        for header in without(addresses, in_sections):
            parts.append(Part(header.start, size_of(header), is_padding=True))
    for span in memory.spans:
        if span.source == "unspecified":
            continue
        for gap in without(span.addresses, [*in_sections, *headers]):
            spare = without(gap, elf.segment_addresses)
            parts += [Part(inside.start, size_of(inside)) for inside in without(gap, spare)]
            if span.is_executable:
                parts += [Part(outside.start, size_of(outside), is_spare=True) for outside in spare]
    return parts


def _hash_part(part: Part, elf: Elf, memory: MemoryMap) -> Part:
    """Return a part with its digest, and with whether it is padding."""
    if all(span.source == "zeros" for span in memory.covering(part.address, part.size)):
        return part
    if part.size > elf.file.size:
        raise UnreadableBinary("a section is larger than the file")
    chunks = memory.chunks(part.address, part.size)
    if part.section or part.is_padding or not elf.sections:
        return part.with_digest(digest_of(chunks), is_padding=part.is_padding)
    is_old_table = _is_old_section_table(part, elf, memory)
    gap = _Gap()
    digest = digest_of(gap.through(chunks))
    return part.with_digest(digest, is_padding=gap.is_filler or is_old_table)


def _is_old_section_table(gap: Part, elf: Elf, memory: MemoryMap) -> bool:
    """Tell whether a gap holds section headers that patchelf left behind. The first is all zeros."""
    if gap.size != len(elf.section_table):
        return False
    return memory.are_zeros(memory.covering(gap.address, elf.header.e_shentsize))


class _Gap:
    """The bytes between two sections. They may be code or data all the same, if the sections are wrong."""

    is_filler = True

    def through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass chunks through, and note whether they hold anything but filler."""
        for chunk in chunks:
            if chunk.translate(None, _FILLER):
                self.is_filler = False
            yield chunk


def _page_sizes(elf: Elf) -> list[int]:
    """Return the sizes of page for which a library was linked."""
    if elf.header.e_machine in _MACHINES_WITH_SMALL_PAGES:
        return [SMALLEST_PAGE]
    alignment = min(segment.alignment for segment in elf.segments_of("PT_LOAD"))
    return [page_size for page_size in _PAGE_SIZES if page_size <= max(alignment, SMALLEST_PAGE)]
