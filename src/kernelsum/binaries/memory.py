"""Work out what the loader would put at each address of a library.

Only the program headers count. The loader maps whole pages, and a later segment replaces an earlier one.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from elftools.elf.constants import P_FLAGS

from kernelsum.binaries.elf import Elf, Segment
from kernelsum.binaries.files import BinaryFile, UnreadableBinary

SMALLEST_PAGE = 4 << 10
_ZEROS = bytes(64 << 10)


class Span(NamedTuple):
    """A range of addresses with one source and one set of rights."""

    start: int
    end: int
    rights: int
    # What follows a segment's zeros in their last page is "unspecified": Linux clears it, and glibc does not.
    source: Literal["file", "zeros", "unspecified"]
    # An address plus this is the offset of its byte in the file.
    shift: int = 0

    @property
    def offset(self) -> int:
        return self.start + self.shift

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def addresses(self) -> range:
        return range(self.start, self.end)

    @property
    def is_executable(self) -> bool:
        return bool(self.rights & P_FLAGS.PF_X)

    def within(self, start: int, end: int) -> Span:
        """Return the part of the span between two addresses. Its size is not positive if there is none."""
        return Span(max(self.start, start), min(self.end, end), self.rights, self.source, self.shift)


class MemoryMap:
    """The addresses of a loaded ELF file, relative to where it is loaded."""

    def __init__(self, elf: Elf, page_size: int = SMALLEST_PAGE) -> None:
        """Map the file's segments. Raise UnreadableBinary if a loader would refuse or mishandle them."""
        self._file = elf.file
        self._page_size = page_size
        self.spans: list[Span] = []
        segments = elf.segments_of("PT_LOAD")
        if not segments:
            raise UnreadableBinary("it has nothing to load")
        # glibc reserves the addresses from the first segment to the last, and trusts the others to fit.
        for segment in segments:
            if segment.address < segments[0].address or segment.end > segments[-1].end:
                raise UnreadableBinary("its segments are out of order")
            self._load(segment)
        if not self.spans:
            raise UnreadableBinary("its segments are empty")

    def overlapping(self, address: int, size: int) -> list[Span]:
        """Return whatever is mapped within a range of addresses, in order."""
        parts = [span.within(address, address + size) for span in self.spans]
        return [part for part in parts if part.size > 0]

    def covering(self, address: int, size: int) -> list[Span]:
        """Return the spans of a range of addresses. Raise UnreadableBinary unless every byte is specified."""
        spans = self.overlapping(address, size)
        if sum(span.size for span in spans if span.source != "unspecified") != size:
            raise UnreadableBinary("a part is not mapped")
        return spans

    def chunks(self, address: int, size: int) -> Iterator[bytes]:
        """Yield the bytes that a range of addresses would hold."""
        for span in self.covering(address, size):
            if span.source == "file":
                yield from self._file.chunks(span.offset, span.size)
            else:
                for start in range(span.start, span.end, len(_ZEROS)):
                    yield _ZEROS[: span.end - start]

    def are_zeros(self, spans: Iterable[Span]) -> bool:
        """Tell whether the file puts nothing but zeros into some spans."""
        for span in spans:
            if span.source != "file":
                continue
            if any(chunk.strip(b"\0") for chunk in self._file.chunks(span.offset, span.size)):
                return False
        return True

    def addresses_of(self, file_ranges: Iterable[range]) -> list[range]:
        """Return all the addresses at which some ranges of the file are mapped."""
        ranges = []
        for offsets in file_ranges:
            for span in self.spans:
                mapped = span.within(offsets.start - span.shift, offsets.stop - span.shift)
                if span.source == "file" and mapped.size > 0:
                    ranges.append(mapped.addresses)
        return ranges

    def offset_of(self, address: int, size: int) -> int | None:
        """Return the offset from which a range of addresses is mapped, or None if there is no single one."""
        spans = [span for span in self.overlapping(address, size) if span.source == "file"]
        if sum(span.size for span in spans) != size or len({span.shift for span in spans}) != 1:
            return None
        return spans[0].offset

    def table(self, address: int, size: int) -> bytes:
        """Return the bytes of a table that is mapped from the file in one piece."""
        offset = self.offset_of(address, size)
        if offset is None:
            raise UnreadableBinary("a table is not mapped")
        return self._file.table(offset, size)

    def whole_pages(self, start: int, size: int) -> range:
        """Widen a range of addresses or offsets to the pages that it touches."""
        end = start + size
        return range(start - start % self._page_size, end + -end % self._page_size)

    def file_order(self, address: int) -> int:
        """Return a key that sorts addresses as their bytes lie in the file, which a stream needs."""
        return self.offset_of(address, 1) or 0

    def _load(self, segment: Segment) -> None:
        shift = segment.shift
        if shift % self._page_size:
            raise UnreadableBinary("a segment cannot be mapped")
        if segment.file_size > segment.size:
            raise UnreadableBinary("a segment is smaller than its bytes")
        if segment.file_size and segment.offset + segment.file_size > self._file.size:
            raise UnreadableBinary("a segment lies beyond its end")
        pages = self.whole_pages(segment.address, segment.size)
        data_end = segment.address + segment.file_size
        rights = segment.rights

        self._put(Span(pages.start, pages.stop, rights, "unspecified"))
        if segment.size > segment.file_size:
            self._put(Span(data_end, segment.end, rights, "zeros"))
            file_end = data_end
        else:
            file_end = pages.stop
        # Linux maps nothing of the file for a segment that has no bytes there, and glibc does.
        if segment.file_size:
            self._put(Span(pages.start, min(file_end, self._file.size - shift), rights, "file", shift))

    def _put(self, new: Span) -> None:
        """Add a span in place of whatever was at its addresses."""
        before = [span.within(span.start, new.start) for span in self.spans]
        after = [span.within(new.end, span.end) for span in self.spans]
        self.spans = [span for span in (*before, new, *after) if span.size > 0]


def size_of(addresses: range) -> int:
    """Return the length of a range of addresses, which may be more than `len` can return."""
    return addresses.stop - addresses.start


def without(addresses: range, taken: Iterable[range]) -> list[range]:
    """Return the parts of a range of addresses that lie in none of the other ranges."""
    remainder = []
    start = addresses.start
    for other in sorted(taken, key=lambda other: other.start):
        remainder.append(range(start, min(other.start, addresses.stop)))
        start = max(start, other.stop)
    remainder.append(range(start, addresses.stop))
    return [part for part in remainder if part]


def is_misaligned(file: BinaryFile) -> bool:
    """Tell whether a library has a segment that cannot be mapped, as strip may leave one after patchelf."""
    elf = Elf(file)
    segments = elf.segments_of("PT_LOAD")
    return elf.is_host_program and any(segment.shift % SMALLEST_PAGE for segment in segments)
