"""Tell whether a library differs from its original only in where it looks for others, as after patchelf.

patchelf moves the dynamic section and the tables that it points to. Those are found again through the
dynamic section, as the loader finds them, and all other sections must be where they were.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernelsum.binaries.device import digest_of
from kernelsum.binaries.elf import Elf, parse_rows, string_at
from kernelsum.binaries.files import BinaryFile, UnreadableBinary
from kernelsum.binaries.image import LoadedImage, Part
from kernelsum.binaries.memory import MemoryMap

_SEARCH_TAGS = ("DT_NEEDED", "DT_RPATH", "DT_RUNPATH")
_MOVABLE_TABLES = (
    "DT_STRTAB",
    "DT_SYMTAB",
    "DT_HASH",
    "DT_GNU_HASH",
    "DT_VERSYM",
    "DT_VERNEED",
    "DT_RELA",
    "DT_REL",
    "DT_JMPREL",
)
# These sections name the needed libraries, are compared by their meaning, or hold the build id.
_REWRITTEN_SECTIONS = ("SHT_DYNAMIC", "SHT_STRTAB", "SHT_DYNSYM", "SHT_GNU_verneed", "SHT_NOTE")
_LARGEST_DYNAMIC_SECTION = 64 << 10
_LONGEST_PATH = 4096


class SearchPath(NamedTuple):
    """Which libraries a library needs, and where the loader looks for them."""

    # DT_RPATH counts before LD_LIBRARY_PATH, and DT_RUNPATH after it.
    rpath: Sequence[str]
    runpath: Sequence[str]
    needed: Sequence[str]


class Linking(NamedTuple):
    """What an original's dynamic section says."""

    search_path: SearchPath
    # The address of each table that patchelf may move, by its tag.
    tables: Mapping[str, int]
    symbols_size: int
    # The string table's size, and the places in it that hold the search path.
    strings_size: int
    search_strings: Sequence[slice]
    # The digest of all else: the other entries, the symbols and the other strings.
    digest: bytes


def read_linking(file: BinaryFile) -> Linking:
    """Read the dynamic section of an original library."""
    elf = Elf(file)
    symbols_size = sum(section.size for section in elf.sections if section.type == "SHT_DYNSYM")
    dynamic = _DynamicSection(elf)
    strings_size = len(dynamic.strings)
    places = dynamic.search_strings()
    digest = dynamic.digest(symbols_size, strings_size, places)
    return Linking(dynamic.search_path(), dynamic.tables, symbols_size, strings_size, places, digest)


def read_new_search_path(image: LoadedImage, linking: Linking, file: BinaryFile) -> SearchPath | None:
    """Return a library's search path if that is all that differs from the original, and otherwise None."""
    elf = Elf(file)
    if elf.startup_facts != image.startup_facts:
        return None
    dynamic = _DynamicSection(elf)
    search_path = dynamic.search_path()
    digest = dynamic.digest(linking.symbols_size, linking.strings_size, linking.search_strings)
    if search_path == linking.search_path or digest != linking.digest:
        return None

    new_addresses = {address: dynamic.tables[tag] for tag, address in linking.tables.items()}
    interpreters = [segment for segment in image.segments if segment.type == "PT_INTERP"]
    for old, new in zip(interpreters, elf.segments_of("PT_INTERP"), strict=False):
        new_addresses[old.address] = new.address
    placed: list[tuple[int, Part]] = []
    for part in image.parts:
        if part.section and part.section.type not in _REWRITTEN_SECTIONS:
            placed.append((new_addresses.get(part.address, part.address), part))
    placed.sort(key=lambda pair: dynamic.memory.file_order(pair[0]))
    if placed and all(part.is_held_at(address, dynamic.memory) for address, part in placed):
        return search_path
    return None


class _DynamicSection:
    """The entries that tell the loader how to link a library."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self.memory = MemoryMap(elf)
        segments = elf.segments_of("PT_DYNAMIC")
        if len(segments) != 1 or segments[0].size > _LARGEST_DYNAMIC_SECTION:
            raise UnreadableBinary("it has no usual dynamic section")
        self._address = segments[0].address
        self._entries: list[tuple[str, int]] = []
        for row in parse_rows(elf.structs.Elf_Dyn, self.memory.table(self._address, segments[0].size)):
            if row.d_tag == "DT_NULL":
                break
            self._entries.append((str(row.d_tag), row.d_val))
        values = dict(self._entries)
        if not values.keys() >= {"DT_STRTAB", "DT_STRSZ", "DT_SYMTAB"}:
            raise UnreadableBinary("it has no dynamic symbols")
        self.tables = {tag: values[tag] for tag in _MOVABLE_TABLES if tag in values}
        self.strings = self.memory.table(values["DT_STRTAB"], values["DT_STRSZ"])

    def search_path(self) -> SearchPath:
        return SearchPath(self._strings("DT_RPATH"), self._strings("DT_RUNPATH"), self._strings("DT_NEEDED"))

    def search_strings(self) -> list[slice]:
        """Return the places in the string table that hold the search path."""
        offsets = [value for tag, value in self._entries if tag in _SEARCH_TAGS]
        return [slice(offset, self.strings.find(b"\0", offset)) for offset in offsets]

    def digest(self, symbols_size: int, strings_size: int, search_strings: Sequence[slice]) -> bytes:
        """Hash what patchelf leaves alone. It adds strings at the end, or writes them over the old path."""
        strings = bytearray(self.strings[:strings_size])
        for place in search_strings:
            strings[place] = bytes(len(strings[place]))
        changeable = (*_SEARCH_TAGS, *_MOVABLE_TABLES, "DT_STRSZ")
        entries = [(tag, value) for tag, value in self._entries if tag not in changeable]
        return digest_of([self._hash_symbols(symbols_size), bytes(strings)], (entries, list(self.tables)))

    def _strings(self, wanted_tag: str) -> list[str]:
        offsets = [value for tag, value in self._entries if tag == wanted_tag]
        return [string_at(self.strings, offset, _LONGEST_PATH) for offset in offsets]

    def _hash_symbols(self, size: int) -> bytes:
        """Hash the symbols without the numbers of their sections, or the addresses of sections that move."""
        table = self.memory.table(self.tables["DT_SYMTAB"], size)
        return digest_of(map(self._describe_symbol, parse_rows(self._elf.structs.Elf_Sym, table)))

    def _describe_symbol(self, symbol: Any) -> bytes:
        # pyelftools gives a special section, such as that of undefined symbols, a name and not a number.
        section = symbol.st_shndx if isinstance(symbol.st_shndx, str) else "defined"
        names_a_section = symbol.st_info.type == "STT_SECTION" or symbol.st_value == self._address
        value = 0 if names_a_section else symbol.st_value
        kind = (symbol.st_info.type, symbol.st_info.bind, symbol.st_other.visibility)
        return ascii((symbol.st_name, kind, section, value, symbol.st_size)).encode()
