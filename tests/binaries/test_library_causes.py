import os
import random
import struct
import subprocess
import sys
from contextlib import suppress

import pytest

import kernelsum
from kernelsum.binaries import stripping
from kernelsum.binaries.elf import Elf
from kernelsum.binaries.files import UnreadableBinary
from kernelsum.binaries.image import read_image
from kernelsum.verification.causes import libraries
from tests import archives
from tests.binaries.made import fatbin, in_memory, library, rewritten, run_tool, tiny_library
from tests.builders import archive, checksums_text, distribution, in_hex, install, only, put

GPU = fatbin({"sm_80": b"eighty", "sm_90": b"ninety"})
# Loads each library in a process of its own, and prints what it computes and which rights its pages have.
ORACLE = """
import ctypes, os, signal, sys
for path in sys.argv[1:]:
    if os.fork() == 0:
        signal.alarm(20)
        loaded = ctypes.CDLL(path)
        rights = [line.split()[1] for line in open("/proc/self/maps") if path in line or "[stack]" in line]
        print(os.path.basename(path), loaded.launch(), loaded.launch(), sorted(set(rights)), flush=True)
        os._exit(0)
    os.wait()
"""


class Installation:
    """A wheel with one library, installed and locked."""

    def __init__(self, folder, original, others=()):
        files = {"k/k.so": original, **dict(others)}
        (folder / "wheels").mkdir()
        self.wheel = archive(folder / "wheels", distribution(files))
        put(folder, {"lock.txt": f"relu==1.0 --hash=sha256:{in_hex(self.wheel.read_bytes())}\n"})
        self.env = folder / "env"
        self.site = install(self.env, files)
        self.options = {"lock": folder / "lock.txt", "wheels": folder / "wheels"}

    def verify(self, data, **options):
        put(self.site, {"k/k.so": data})
        return kernelsum.verify(env=self.env, **self.options, **options)

    def finding(self, data):
        return only(self.verify(data), "modified")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return library(tmp_path_factory.mktemp("original"), GPU, flags=["-Wl,-rpath,/opt/one"])


@pytest.fixture(scope="module")
def stripped(tmp_path_factory, original):
    return rewritten(tmp_path_factory.mktemp("stripped"), original, "strip")


def loads_the_same(image, data):
    with suppress(UnreadableBinary):
        return stripping.loads_the_same(image, in_memory(data))
    return False


def with_segment(data, number, **fields):
    """A library in which one program header has other values."""
    segment = Elf(in_memory(data)).segments[number]._replace(**fields)
    edited = bytearray(data)
    row = (segment.rights, segment.offset, segment.address, segment.address, *segment[4:])
    struct.pack_into("<IQQQQQQ", edited, 64 + 56 * number + 4, *row)
    return bytes(edited)


def find_segment(data, kind, rights=None):
    for number, segment in enumerate(Elf(in_memory(data)).segments):
        if segment.type == kind and rights in (None, segment.rights):
            return number, segment
    pytest.skip(f"the linker wrote no such {kind}")


@pytest.mark.parametrize(
    "command", [["strip"], ["strip", "-g"], ["llvm-strip"], ["llvm-strip", "--strip-sections"]]
)
def test_a_stripped_library_can_be_waived_under_a_lock(tmp_path, original, command):
    installation = Installation(tmp_path, original)
    smaller = rewritten(tmp_path, original, *command)
    assert installation.finding(smaller).cause == "stripped"
    assert installation.verify(smaller, allow="stripped").ok


def test_a_library_that_was_patched_before_its_release_can_be_stripped(tmp_path, original):
    patched = rewritten(tmp_path, original, "patchelf", "--set-rpath", "$ORIGIN/../" + "relu.libs/" * 9)
    assert Installation(tmp_path, patched).finding(rewritten(tmp_path, patched, "strip")).cause == "stripped"


def test_the_original_may_be_named_and_the_library_may_lie_in_an_image(tmp_path):
    original = tiny_library(fatbin({"sm_90": bytes(5 << 20)}))
    installation = Installation(tmp_path, original + bytes(8))
    installation.verify(original)
    report = kernelsum.verify_installed("relu", env=installation.env, manifest=installation.wheel)
    assert only(report, "modified").cause == "stripped"
    files = [path for path in installation.env.rglob("*") if path.is_file()]
    layer = {f"opt/{path.relative_to(tmp_path).as_posix()}": path.read_bytes() for path in files}
    image = put(tmp_path / "image", archives.image([layer]))
    assert only(kernelsum.verify(image=image, **installation.options), "modified").cause == "stripped"


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,noseparate-code"]], ids=["usual", "packed"])
def test_any_changed_byte_loses_the_cause_or_changes_nothing(tmp_path, flags):
    original = library(tmp_path, GPU, flags=flags)
    smaller = rewritten(tmp_path, original, "strip")
    image = read_image(in_memory(original))
    chance = random.Random(0)
    # A fault would hide in the headers, so all their bytes are tried. The variable asks for all others.
    header_bytes = Elf(in_memory(smaller)).segment_table.stop
    others = range(header_bytes, len(smaller))
    if not os.environ.get("KERNELSUM_EVERY_BYTE"):
        others = chance.sample(others, 150)
    accepted = {"original": original}
    offsets = [*range(header_bytes), *others]
    for offset in offsets:
        mutant = bytearray(smaller)
        mutant[offset] ^= 1 << chance.randrange(8)
        if loads_the_same(image, bytes(mutant)):
            accepted[f"{offset}"] = bytes(mutant)
    assert 1 < len(accepted) < len(offsets)

    folder = put(tmp_path / "accepted", accepted)
    command = [sys.executable, "-S", "-c", ORACLE, *(folder / name for name in accepted)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    behaviours = dict(line.split(" ", 1) for line in lines)
    assert behaviours == dict.fromkeys(accepted, behaviours["original"])


def test_code_is_read_where_the_loader_finds_it(tmp_path, original, stripped):
    number, code = find_segment(stripped, "PT_LOAD", rights=5)
    edited = library(tmp_path, GPU, result=2, flags=["-Wl,-rpath,/opt/one"])
    image = read_image(in_memory(original))
    padded = stripped + bytes(-len(stripped) % 0x10000)
    for source, expected in ((original, code.offset > 0), (edited, False)):
        moved = with_segment(padded + source, number, offset=len(padded) + code.offset)
        assert loads_the_same(image, moved) == expected


@pytest.mark.parametrize(
    ("kind", "rights", "field", "change"),
    [
        ("PT_LOAD", 5, "rights", 2),
        ("PT_LOAD", 6, "size", -8),
        ("PT_LOAD", 6, "size", 1 << 20),
        ("PT_LOAD", 6, "file_size", 64),
        ("PT_LOAD", 6, "alignment", 1),
        ("PT_GNU_STACK", None, "rights", 1),
        ("PT_GNU_RELRO", None, "size", -8),
        ("PT_DYNAMIC", None, "address", 16),
        ("PT_TLS", None, "address", 4),
        ("PT_GNU_EH_FRAME", None, "address", 4),
        ("PT_NOTE", None, "address", 4),
    ],
)
def test_other_program_headers_are_not_stripping(original, stripped, kind, rights, field, change):
    number, segment = find_segment(stripped, kind, rights)
    edited = with_segment(stripped, number, **{field: getattr(segment, field) + change})
    assert not loads_the_same(read_image(in_memory(original)), edited)


def test_a_second_table_of_program_headers_is_not_stripping(original, stripped):
    number, _ = find_segment(stripped, "PT_NOTE")
    edited = bytearray(stripped)
    struct.pack_into("<I", edited, 64 + 56 * number, 6)
    assert not loads_the_same(read_image(in_memory(original)), bytes(edited))


def laid_out(segments, machine=62):
    """A library whose sections are those of `tiny_library`, at 0x1000, under any program headers."""
    data = bytearray(tiny_library(b"", bytes(0x2000), machine=machine))
    # The code starts later, which leaves room for the program headers.
    struct.pack_into("<QQQ", data, len(data) - 3 * 64 + 16, 0x1000, 0x1000, 0x1080)
    struct.pack_into("<H", data, 56, len(segments))
    for number, (offset, address, size) in enumerate(segments):
        struct.pack_into("<IIQQQQQQ", data, 64 + 56 * number, 1, 5, offset, address, 0, size, size, 0x10000)
    return bytes(data).ljust(0x30000, b"\0")


def test_a_segment_that_is_replaced_cannot_mislead_glibc_about_the_program_headers():
    whole = (0, 0, 0x2080)
    image = read_image(in_memory(laid_out([whole])))
    assert loads_the_same(image, laid_out([whole, (0x10000, 0x2000, 1), whole]))
    assert not loads_the_same(image, laid_out([whole, (0, 0x2000, 1), whole]))


@pytest.mark.parametrize(
    "segments",
    [
        [(0x10000, 0, 1), (0, 0, 0x2080)],
        [(0x10000, 0, 0), (0, 0, 0x2080)],
        [(0, 0, 1), (0x10000, 0, 1), (0, 0, 0x2080)],
    ],
)
def test_a_replaced_segment_in_the_lowest_page_is_not_stripping(segments):
    """musl keeps the first such segment, and old Linux finds a program's headers by it."""
    assert not loads_the_same(read_image(in_memory(laid_out([(0, 0, 0x2080)]))), laid_out(segments))


def test_read_only_zeros_must_come_from_the_file():
    """Only glibc clears them. Linux and musl would show whatever the file has there."""
    original = laid_out([(0, 0, 0x2080)])
    edited = bytearray(with_segment(original, 0, file_size=0x2070))
    edited[0x2078] = 0xC3
    assert not loads_the_same(read_image(in_memory(original)), bytes(edited))


def test_a_program_needs_the_header_that_says_where_it_was_loaded(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    run_tool("cc", "-g", "-pie", "-fPIE", "-o", "main", "main.c", cwd=tmp_path)
    program = (tmp_path / "main").read_bytes()
    image = read_image(in_memory(program))
    edited = bytearray(rewritten(tmp_path, program, "strip"))
    assert loads_the_same(image, bytes(edited))
    number, _ = find_segment(bytes(edited), "PT_PHDR")
    struct.pack_into("<I", edited, 64 + 56 * number, 0)
    assert not loads_the_same(image, bytes(edited))


@pytest.mark.parametrize("place", ["end", "section"])
def test_the_payload_of_a_packed_program_cannot_be_swapped(tmp_path, original, place):
    packed = original + b"good payload"
    if place == "section":
        payload = put(tmp_path, {"payload": b"good payload"}) / "payload"
        packed = rewritten(tmp_path, original, "objcopy", "--add-section", f"pydata={payload}")
    swapped = packed.replace(b"good payload", b"evil payload")
    assert not Installation(tmp_path, packed).verify(swapped, allow="stripped").ok


@pytest.mark.parametrize(("machine", "is_accepted"), [(62, True), (183, False)], ids=["x86-64", "arm64"])
def test_larger_pages_cannot_hide_other_code(machine, is_accepted):
    image = read_image(in_memory(laid_out([(0, 0, 0x2080)], machine)))
    assert loads_the_same(image, laid_out([(0, 0, 0x2000), (0x2000, 0x2000, 0x80)], machine))
    # With pages of 64 KiB, the second segment brings in all that lies before it in the file.
    assert loads_the_same(image, laid_out([(0, 0, 0x2000), (0x12000, 0x2000, 0x80)], machine)) == is_accepted


def test_nothing_may_be_put_into_the_rest_of_an_executable_page(original, stripped):
    _, code = find_segment(stripped, "PT_LOAD", rights=5)
    edited = bytearray(stripped)
    edited[code.offset + code.file_size + 8] = 0xC3
    assert not loads_the_same(read_image(in_memory(original)), bytes(edited))


def test_a_cubin_is_never_stripped(tmp_path):
    cubin = tiny_library(b"-arch sm_0 ", machine=190)
    finding = Installation(tmp_path, cubin + b"1").finding(cubin + b"2")
    assert finding.cause is None and "GPU code changed for sm_0" in finding.message


def test_stripping_does_not_waive_what_another_manifest_says(tmp_path, original, stripped):
    for name, listed, is_waived in (("right", original, True), ("stale", b"other", False)):
        (tmp_path / name).mkdir()
        nested = {"k/checksums.txt": checksums_text({"k.so": listed}).encode()}
        assert (
            Installation(tmp_path / name, original, nested).verify(stripped, allow="stripped").ok == is_waived
        )


@pytest.mark.parametrize("swapped", ["library", "wheel"])
def test_nothing_can_be_swapped_after_it_was_verified(tmp_path, monkeypatch, original, stripped, swapped):
    installation = Installation(tmp_path, original)
    edited = stripped.replace(b"kernels", b"KERNELS")
    explain = libraries.explain_libraries
    swaps = []

    def swap_and_explain(*arguments):
        if swapped == "library":
            swaps.append(put(installation.site, {"k/k.so": stripped}))
        else:
            members = distribution({"k/k.so": original.replace(b"kernels", b"KERNELS")})
            swaps.append(archive(installation.wheel.parent, members))
        return explain(*arguments)

    monkeypatch.setattr(libraries, "explain_libraries", swap_and_explain)
    assert not installation.verify(edited, allow="stripped").ok and swaps


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--set-rpath", "/x"], "'/opt/one', and now has RUNPATH '/x'"),
        (["--force-rpath", "--set-rpath", "/long" * 99], "now has RPATH '/long/long"),
        (["--remove-rpath"], "now has no run path"),
        (["--add-needed", "libother.so"], "now needs libother.so"),
    ],
)
def test_a_search_path_is_given_as_it_was_and_as_it_is(tmp_path, original, words, says):
    installation = Installation(tmp_path, original)
    patched = rewritten(tmp_path, original, "patchelf", *words)
    finding = installation.finding(patched)
    assert finding.cause == "search-path" and says in finding.message
    for old, new in ((b"kernels", b"KERNELS"), (b"launch\0", b"LAUNCH\0")):
        assert installation.finding(patched.replace(old, new)).cause is None


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        (b"kernels", b"KERNELS", "but its GPU code is the same"),
        (b"ninety", b"NINETY", "its GPU code changed for sm_90"),
        (GPU[:4], b"????", "whether its GPU code changed could not be read"),
    ],
)
def test_any_other_change_says_whether_the_gpu_code_changed(tmp_path, original, stripped, old, new, says):
    finding = Installation(tmp_path, original).finding(stripped.replace(old, new))
    assert finding.cause is None and says in finding.message


def test_a_record_alone_is_no_original(tmp_path, original, stripped):
    installation = Installation(tmp_path, original)
    record = put(tmp_path, distribution({"k/k.so": original})) / "relu-1.0.dist-info/RECORD"
    installation.options = {"dist": "relu", "manifest": record}
    assert "may have been stripped" in installation.finding(stripped).message


def test_a_library_that_strip_broke_is_named(tmp_path, original, stripped):
    number, data = find_segment(stripped, "PT_LOAD", rights=6)
    finding = Installation(tmp_path, original).finding(with_segment(stripped, number, offset=data.offset - 8))
    assert finding.cause is None and "can no longer be loaded" in finding.message


def test_only_a_library_that_is_cut_off_is_truncated(tmp_path, original, stripped):
    installation = Installation(tmp_path, original)
    assert installation.finding(original[:5000]).cause == "truncated"
    installation.options = {}
    assert installation.finding(original[:-1]).cause == "truncated"
    finding = installation.finding(stripped)
    assert finding.cause is None and "may have been stripped, and --wheels can tell" in finding.message
