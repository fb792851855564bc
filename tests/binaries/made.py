"""Small fatbins, offload bundles and libraries, made without a GPU compiler."""

import shutil
import struct
import subprocess
import sys
import zlib
from compression import zstd

import pytest

from kernelsum.binaries.files import SeekableFile
from kernelsum.trees.archive import MemorySource

_KINDS = {"compute": 1, "sm": 2}
_SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}
SOURCE = """
static __thread int calls = 7;
static int zeros[600];
static int started;
static const char text[] = "kernels";
static int twice(int x) { return 2 * x; }
int (*const table[])(int) = {twice};
__attribute__((constructor)) static void start(void) { started = 5; }
int launch(void) {
    int sum = RESULT + started + table[0](calls++);
    for (int i = 0; i < 600; i++) sum += zeros[i]++;
    for (const char *at = text; *at; at++) sum += *at;
    return sum;
}
"""


def fatbin(code_by_architecture, source_name=b"", options=b""):
    entries = b""
    for architecture, code in code_by_architecture.items():
        kind, number = architecture.split("_")
        flags = 0x11 | _SUFFIX_FLAGS.get(number[-1], 0)
        options_at = 64 + len(source_name)
        tail = source_name + struct.pack("<II", options_at + 8, len(options)) + options
        sizes = (64 + len(tail), len(code), 0, options_at)
        names = (int(number.rstrip("af")), 64, len(source_name))
        entries += struct.pack("<HHIQIIIIIIQ16x", _KINDS[kind], 0x101, *sizes, 8, *names, flags) + tail + code
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def bundle(code_by_target):
    targets = {b"host-x86_64-unknown-linux-gnu-": b""}
    targets |= {b"hipv4-amdgcn-amd-amdhsa--" + name.encode(): code for name, code in code_by_target.items()}
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(targets))
    body = b""
    for target, code in targets.items():
        header += struct.pack("<QQQ", 512 + len(body), len(code), len(target)) + target
        body += code
    return header.ljust(512, b"\0") + body


def compressed(data, version=3, method="zstd"):
    packed = zlib.compress(data) if method == "zlib" else zstd.compress(data)
    sizes = {
        1: struct.pack("<I", len(data)),
        2: struct.pack("<II", 24 + len(packed), len(data)),
        3: struct.pack("<QQ", 32 + len(packed), len(data)),
    }
    return b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes[version] + bytes(8) + packed


def tiny_library(device_code, host_code=b"\xc3", section=b".nv_fatbin", machine=62):
    """An ELF library with one segment and two sections. It can be compared, but not loaded."""
    names = b"\0.text\0.shstrtab\0" + section + b"\0"
    device_at = 128 + len(host_code)
    names_at = device_at + len(device_code)
    sections = [
        (0, 0, 0, 0, 0, 0),
        (1, 1, 6, 128, 128, len(host_code)),
        (17, 1, 2, device_at, device_at, len(device_code)),
        (7, 3, 0, 0, names_at, len(names)),
    ]
    fields = (3, machine, 1, 0, 64, names_at + len(names), 0, 64, 56, 1, 64, 4, 3)
    header = b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + struct.pack("<HHIQQQIHHHHHH", *fields)
    segment = struct.pack("<IIQQQQQQ8x", 1, 5, 0, 0, 0, names_at, names_at, 4096)
    table = b"".join(struct.pack("<IIQQQQ24x", *row) for row in sections)
    return header + segment + host_code + device_code + names + table


def run_tool(*words, cwd=None):
    if sys.platform != "linux" or not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not installed, or this is not Linux")
    return subprocess.run(list(map(str, words)), cwd=cwd, check=True, capture_output=True, text=True).stdout


def library(folder, device_code=b"", result=1, flags=()):
    """A library that loads, with debug data and symbols, made by the C compiler."""
    (folder / "gpu.bin").write_bytes(device_code)
    embed = r'__asm__(".section .nv_fatbin,\"a\"\n.balign 8\n.incbin \"gpu.bin\"\n.previous");'
    (folder / "k.c").write_text(embed + SOURCE)
    run_tool("cc", "-g", "-shared", "-fPIC", f"-DRESULT={result}", *flags, "-o", "k.so", "k.c", cwd=folder)
    return (folder / "k.so").read_bytes()


def rewritten(folder, data, *command):
    """What a tool such as strip or patchelf makes of a library."""
    (folder / "rewritten.so").write_bytes(data)
    run_tool(*command, folder / "rewritten.so")
    return (folder / "rewritten.so").read_bytes()


def in_memory(data):
    return SeekableFile(MemorySource(data, "memory", "memory"))
