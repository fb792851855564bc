"""Tell whether a library would load just as its original does, as it does after `strip`.

The verdict can be waived under a lock, so it has to be sound. The original is authenticated, and its sections
say which of its addresses hold something. The other file is not trusted at all: only its program headers are
read, since those are all that the loader reads. They cannot simply be compared with the original's, because
strip lays the segments out anew.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernelsum.binaries.device import digest_of
from kernelsum.binaries.elf import Elf, Section, Segment
from kernelsum.binaries.files import BinaryFile, UnreadableBinary
from kernelsum.binaries.memory import SMALLEST_PAGE, MemoryMap, Span

# Between sections, linkers put zeros or trap instructions, and patchelf puts letters. strip writes zeros.
_FILLER = b"\0\xcc\xd4XZ"
_MACHINES_WITH_SMALL_PAGES = ("EM_386", "EM_X86_64")
_PAGE_SIZES = (SMALLEST_PAGE, 16 << 10, 64 << 10)
# These have checks of their own, or mean nothing.
_NOT_COMPARED_AS_THEY_ARE = ("PT_LOAD", "PT_PHDR", "PT_NOTE", "PT_NULL")
# Linux reads these by their offsets, and glibc by their addresses.
_READ_BY_OFFSET = ("PT_INTERP", "PT_GNU_PROPERTY")


class Part(NamedTuple):
    """A range of the original's addresses: a section, or the gap between two."""

    address: int
    size: int
    # None for memory that starts as zeros, and for the original's own headers.
    digest: bytes | None
    section: Section | None = None
    # Whether the part holds nothing, so that it may be zeroed or left out.
    is_padding: bool = False


class LoadedImage(NamedTuple):
    """What the loader makes of an original library."""

    startup_facts: tuple[object, ...]
    segments: Sequence[Segment]
    segment_table_offset: int
    # What is mapped, for each size of page with which the library can be loaded.
    spans_by_page_size: dict[int, list[Span]]
    parts: Sequence[Part]


def read_image(file: BinaryFile) -> LoadedImage:
    """Hash each part of an original library as it would lie in memory."""
    elf = Elf(file)
    if not elf.is_host_program:
        raise UnreadableBinary("it is not loaded by its program headers")
    memory = MemoryMap(elf)
    unread = [Part(section.address, section.size, None, section) for section in elf.loaded_sections]
    headers = _header_ranges(elf, memory)
    occupied = [range(part.address, part.address + part.size) for part in unread] + headers
    for segment in elf.segments_of("PT_LOAD"):
        for gap in _without(range(segment.address, segment.end), occupied):
            unread.append(Part(gap.start, gap.stop - gap.start, None))
    parts = [_hash_part(part, memory) for part in in_file_order(unread, memory)]
    parts += [Part(header.start, len(header), None, is_padding=True) for header in headers]
    spans = {page_size: MemoryMap(elf, page_size).spans for page_size in _page_sizes(elf)}
    return LoadedImage(elf.startup_facts, elf.segments, elf.header.e_phoff, spans, parts)


def loads_the_same(original: LoadedImage, file: BinaryFile) -> bool:
    """Tell whether a file would map the original's bytes with its rights, and start in the same places."""
    elf = Elf(file)
    memory = MemoryMap(elf)
    if (
        elf.startup_facts != original.startup_facts
        or _other_headers(elf.segments) != _other_headers(original.segments)
        or not _has_same_pages(original, elf, memory)
        or not _shows_its_own_headers(original, elf, memory)
        or not _has_original_notes(original, elf)
    ):
        return False
    headers = _header_ranges(elf, memory)
    for part in in_file_order(original.parts, memory):
        if part.is_padding:
            is_intact = _is_still_padding(part, memory, headers)
        else:
            is_intact = holds_part(part, part.address, memory)
        if not is_intact:
            return False
    return True


def in_file_order(parts: Iterable[Part], memory: MemoryMap) -> list[Part]:
    return sorted(parts, key=lambda part: memory.file_order(part.address))


def holds_part(part: Part, address: int, memory: MemoryMap) -> bool:
    """Tell whether the memory at an address would hold the bytes of one of the original's parts."""
    if part.digest is None:
        return _are_zeros(memory.covering(address, part.size), memory)
    return digest_of(memory.chunks(address, part.size)) == part.digest


def _hash_part(part: Part, memory: MemoryMap) -> Part:
    """Return a part with its digest, and with whether it is padding."""
    spans = memory.covering(part.address, part.size)
    if all(span.source == "zeros" for span in spans):
        return part
    chunks = memory.chunks(part.address, part.size)
    if part.section:
        return Part(part.address, part.size, digest_of(chunks), part.section)
    gap = _Gap()
    digest = digest_of(gap.through(chunks))
    return Part(part.address, part.size, digest, is_padding=gap.is_filler)


class _Gap:
    """The bytes between two sections. They may be code or data all the same, if the sections are wrong."""

    is_filler = True

    def through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass chunks through, and note whether they hold anything but filler."""
        for chunk in chunks:
            if chunk.translate(None, _FILLER):
                self.is_filler = False
            yield chunk


def _is_still_padding(part: Part, memory: MemoryMap, headers: Sequence[range]) -> bool:
    """Tell whether padding is as it was, or else holds only zeros and the file's own headers."""
    spans = []
    for addresses in _without(range(part.address, part.address + part.size), headers):
        spans += memory.overlapping(addresses.start, addresses.stop - addresses.start)
    return _are_zeros(spans, memory) or holds_part(part, part.address, memory)


def _are_zeros(spans: Iterable[Span], memory: MemoryMap) -> bool:
    for span in spans:
        if span.source == "file" and any(
            chunk.strip(b"\0") for chunk in memory.chunks(span.start, span.size)
        ):
            return False
    return True


def _page_sizes(elf: Elf) -> list[int]:
    """Return the sizes of page for which a library was linked."""
    if elf.header.e_machine in _MACHINES_WITH_SMALL_PAGES:
        return [SMALLEST_PAGE]
    alignment = min(segment.alignment for segment in elf.segments_of("PT_LOAD"))
    return [page_size for page_size in _PAGE_SIZES if page_size <= max(alignment, SMALLEST_PAGE)]


def _has_same_pages(original: LoadedImage, elf: Elf, memory: MemoryMap) -> bool:
    """Tell whether every page has the original's rights, with each size of page.

    With larger pages one segment may hide another. So the parts must come from the same offsets as with small
    pages, which are the ones that get hashed.
    """
    alignments = {segment.alignment for segment in elf.segments_of("PT_LOAD")}
    original_alignments = {segment.alignment for segment in original.segments if segment.type == "PT_LOAD"}
    if not alignments <= original_alignments or max(alignments) != max(original_alignments):
        return False
    for page_size, original_spans in original.spans_by_page_size.items():
        paged = MemoryMap(elf, page_size)
        for span in paged.spans:
            alike = [range(other.start, other.end) for other in original_spans if other.rights == span.rights]
            if _without(range(span.start, span.end), alike):
                return False
        for part in original.parts:
            if not part.is_padding and _sources(part, paged) != _sources(part, memory):
                return False
    return True


def _sources(part: Part, memory: MemoryMap) -> list[Span]:
    """Return where the bytes of a part come from, with neighbouring spans of one origin joined."""
    joined: list[Span] = []
    for span in memory.covering(part.address, part.size):
        start = span.start
        if joined and (joined[-1].source, joined[-1].shift) == (span.source, span.shift):
            start = joined.pop().start
        joined.append(Span(start, span.end, 0, span.source, span.shift))
    return joined


def _other_headers(segments: Iterable[Segment]) -> list[tuple[object, ...]]:
    """Return what the headers say of linking, thread-local data, unwinding and protection."""
    facts: list[tuple[object, ...]] = []
    for segment in segments:
        if segment.type == "PT_GNU_RELRO":
            facts.append((segment.type, segment.address, segment.size))
        elif segment.type == "PT_GNU_STACK":
            facts.append((segment.type, segment.rights, segment.size))
        elif segment.type not in _NOT_COMPARED_AS_THEY_ARE:
            facts.append(segment._replace(offset=0))
    return facts


def _shows_its_own_headers(original: LoadedImage, elf: Elf, memory: MemoryMap) -> bool:
    """Tell whether the headers that a running program finds in memory are those that were checked here.

    glibc and the unwinder read the program headers again, by their address. A second table there could lead
    them to other code.
    """
    table_offset, table_size = elf.header.e_phoff, elf.segment_table_size
    if table_offset not in (original.segment_table_offset, elf.header_size):
        return False
    # Each is an address, with the offset and the size of the bytes that must be there.
    views = [(segment.address, table_offset, table_size) for segment in elf.segments_of("PT_PHDR")]
    for segment in elf.segments:
        if segment.type in _READ_BY_OFFSET:
            views.append((segment.address, segment.offset, segment.file_size))
    for segment in elf.segments_of("PT_LOAD"):
        first_page = segment.offset - segment.offset % SMALLEST_PAGE
        if first_page <= table_offset < segment.offset + segment.file_size:
            views.append((segment.address - segment.offset + table_offset, table_offset, table_size))
            break
    for span in original.spans_by_page_size[SMALLEST_PAGE][:1]:
        if span.source == "file" and span.offset == 0:
            views.append((span.start, 0, elf.header_size))
    return all(memory.offset_of(address, size) == offset for address, offset, size in views)


def _has_original_notes(original: LoadedImage, elf: Elf) -> bool:
    """Tell whether each header for notes is the original's, or groups the original's notes in another way."""
    headers = {
        (segment.address, segment.size, segment.alignment)
        for segment in original.segments
        if segment.type == "PT_NOTE"
    }
    notes = [part.section for part in original.parts if part.section and part.section.type == "SHT_NOTE"]
    for first in notes:
        headers.update((first.address, last.end - first.address, first.alignment) for last in notes)
    return all(
        (segment.address, segment.size, segment.alignment) in headers
        for segment in elf.segments_of("PT_NOTE")
    )


def _header_ranges(elf: Elf, memory: MemoryMap) -> list[range]:
    """Return the addresses at which a file's ELF header and program headers are mapped."""
    ranges = []
    for span in memory.spans:
        for offset, size in ((0, elf.header_size), (elf.header.e_phoff, elf.segment_table_size)):
            mapped = span.within(offset - span.shift, offset - span.shift + size)
            if span.source == "file" and mapped.size > 0:
                ranges.append(range(mapped.start, mapped.end))
    return ranges


def _without(addresses: range, taken: Iterable[range]) -> list[range]:
    """Return the parts of a range of addresses that lie in none of the other ranges."""
    remainder = []
    start = addresses.start
    for other in sorted(taken, key=lambda other: other.start):
        remainder.append(range(start, min(other.start, addresses.stop)))
        start = max(start, other.stop)
    remainder.append(range(start, addresses.stop))
    return [part for part in remainder if part]
