"""Tell whether a library would load just as its original does, as it does after `strip`.

The verdict can be waived under a lock, so it has to be sound. The original is authenticated, and its sections
say which of its addresses hold something. The other file is not trusted at all: only its program headers are
read, since those are all that the loader reads. They cannot simply be compared with the original's, because
strip lays the segments out anew.
"""

from collections.abc import Iterable

from elftools.elf.constants import P_FLAGS

from kernelsum.binaries.elf import Elf, Segment
from kernelsum.binaries.files import BinaryFile
from kernelsum.binaries.image import LoadedImage, Part, in_file_order
from kernelsum.binaries.memory import SMALLEST_PAGE, MemoryMap, Span, size_of, without

# These have checks of their own, or mean nothing.
_NOT_COMPARED_AS_THEY_ARE = ("PT_LOAD", "PT_NOTE", "PT_NULL")
# Linux reads these by their offsets, and glibc by their addresses.
_READ_BY_OFFSET = ("PT_INTERP", "PT_GNU_PROPERTY")


def loads_the_same(original: LoadedImage, file: BinaryFile) -> bool:
    """Tell whether a file would map the original's bytes with its rights, and start in the same places."""
    elf = Elf(file)
    memory = MemoryMap(elf)
    if (
        original.has_payload
        or elf.startup_facts != original.startup_facts
        or _other_headers(elf.segments) != _other_headers(original.segments)
        or not _has_same_pages(original, elf, memory)
        or not _has_original_notes(original, elf)
    ):
        return False
    for part in in_file_order(original.parts, memory):
        if part.is_padding:
            is_intact = _is_still_padding(part, elf, memory)
        else:
            is_intact = part.is_held_at(part.address, memory)
        if not is_intact:
            return False
    return True


def _is_still_padding(part: Part, elf: Elf, memory: MemoryMap) -> bool:
    """Tell whether padding is as it was, or else holds only zeros and the file's own headers.

    strip may end a segment before its padding. The rest of that page then shows whatever follows in the file,
    which is allowed only if it cannot be executed.
    """
    spans = []
    for addresses in without(part.addresses, memory.addresses_of(elf.loader_tables)):
        for span in memory.overlapping(addresses.start, size_of(addresses)):
            is_outside_segments = without(span.addresses, elf.segment_addresses) == [span.addresses]
            if span.is_executable or not is_outside_segments:
                spans.append(span)
    return memory.are_zeros(spans) or part.is_held_at(part.address, memory)


def _has_same_pages(original: LoadedImage, elf: Elf, memory: MemoryMap) -> bool:
    """Tell whether the pages have the original's rights and the right headers, with each size of page.

    With larger pages one segment may hide another. So the parts must come from the same offsets as with small
    pages, which are the ones that get hashed.
    """
    alignments = {segment.alignment for segment in elf.segments_of("PT_LOAD")}
    original_alignments = {segment.alignment for segment in original.loaded_segments}
    if not alignments <= original_alignments or max(alignments) != max(original_alignments):
        return False
    for page_size, original_spans in original.spans_by_page_size.items():
        paged = MemoryMap(elf, page_size)
        if not _all_loaders_agree(original, elf, paged) or not _shows_its_own_headers(original, elf, paged):
            return False
        for span in paged.spans:
            alike = [other.addresses for other in original_spans if other.rights == span.rights]
            if without(span.addresses, alike):
                return False
        for part in original.parts:
            if not part.is_padding and _sources(part, paged) != _sources(part, memory):
                return False
    return True


def _all_loaders_agree(original: LoadedImage, elf: Elf, memory: MemoryMap) -> bool:
    """Tell whether Linux and musl would map a file as glibc does, which is what `MemoryMap` follows."""
    segments = elf.segments_of("PT_LOAD")
    first, original_first = segments[0], original.loaded_segments[0]
    # Linux before 5.18 works out from the first segment where a program finds its headers.
    if (first.address, first.offset) != (original_first.address, original_first.offset):
        return False
    first_page = memory.whole_pages(first.address, 1)
    for segment in segments:
        # musl maps only the first of the segments that start in the lowest page.
        if segment.address in first_page and (segment.shift, segment.rights) != (first.shift, first.rights):
            return False
        # Linux and musl write no zeros into a read-only page, so the file's bytes would show there.
        if segment.size > segment.file_size and not segment.rights & P_FLAGS.PF_W:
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
        elif segment.type == "PT_PHDR":
            # Its address is checked elsewhere. A program cannot start without it, or if it comes too late.
            facts.append((segment.type,))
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
    table_offset, table_size = elf.segment_table.start, len(elf.segment_table)
    if table_offset not in (original.segment_table_offset, elf.header_size):
        return False
    # Each is an address, with the offset and the size of the bytes that must be there.
    views = [(segment.address, table_offset, table_size) for segment in elf.segments_of("PT_PHDR")]
    for segment in elf.segments:
        if segment.type in _READ_BY_OFFSET:
            views.append((segment.address, segment.offset, segment.file_size))
    # Without PT_PHDR, glibc looks in the first segment whose pages include the table's offset.
    segments = elf.segments_of("PT_LOAD")
    # A table that lies apart from the ELF header must also stay at its address, where old Linux looks.
    if table_offset != elf.header_size:
        segments += original.loaded_segments
    for segment in segments:
        if table_offset in memory.whole_pages(segment.offset, segment.file_size):
            views.append((table_offset - segment.shift, table_offset, table_size))
    lowest = original.spans_by_page_size[SMALLEST_PAGE][0]
    if lowest.source == "file" and lowest.offset == 0:
        views.append((lowest.start, 0, elf.header_size))
    return all(memory.offset_of(address, size) == offset for address, offset, size in views)


def _has_original_notes(original: LoadedImage, elf: Elf) -> bool:
    """Tell whether each header for notes is the original's, or groups the original's notes in another way."""
    headers = {
        (segment.address, segment.size, segment.alignment)
        for segment in original.segments
        if segment.type == "PT_NOTE"
    }
    notes = [part.section for part in original.parts if part.section and part.section.type == "SHT_NOTE"]
    starts = {(note.address, note.alignment) for note in notes}
    ends = {note.end for note in notes}
    for segment in elf.segments_of("PT_NOTE"):
        is_regrouped = (segment.address, segment.alignment) in starts and segment.end in ends
        if not is_regrouped and (segment.address, segment.size, segment.alignment) not in headers:
            return False
    return True
