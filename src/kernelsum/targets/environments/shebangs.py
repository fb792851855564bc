"""Read the shebang that an installer puts at the start of a launcher or a script.

A shebang is one `#!` line, or a few fixed shell lines for a path that such a line cannot hold. It is
recognised only if it is, byte for byte, what some installer writes for the path of one interpreter.
"""

import re
from typing import NamedTuple

from kernelsum.core import limits

# What a script in a wheel starts with, if the installer is to give it a shebang.
PLACEHOLDER = b"#!python"
# uv can spend eight bytes on each character of the path.
MAX_BYTES = 9 * limits.PATH_CHARACTERS

_PYTHON = r"(?:platform-)?(?:[Pp]ython|pypy|graalpy)[\d.]*[dmtw]{0,2}(?:\.exe)?"
_PYTHON_NAME = re.compile(_PYTHON)
_PYTHON_PATH = re.compile(rf"(?:/|[A-Za-z]:[/\\])(?:[^\0\r\n]*[/\\])?{_PYTHON}")

# conda writes this for a long prefix, and conda-pack for every prefix.
_THROUGH_PATH = re.compile(rf"#!/usr/bin/env (?P<name>{_PYTHON})\n")
_ONE_LINE = re.compile(r'#!(?P<path>[^\r\n"]+)\r?\n|#!"(?P<windows_path>[A-Za-z]:[^\r\n"]+)"\r?\n')
_SHELL_LINES = re.compile(
    r"""
    \#!/bin/sh\n
    # uv repeats a script's own declaration, which these lines push out of Python's sight.
    (?: \#[ ]coding:[ ] (?P<encoding> [-\w.]+ ) \n )?
    '''exec'[ ]
    # In a relocatable environment, uv starts the path at the script's own folder.
    (?P<own_folder>
        "\$\(dirname[ ]--[ ]"\$\(realpath[ ]--[ ]"\$0"\)"\)"/
        | "\$\(CDPATH=[ ]cd[ ]--[ ]"\$\(dirname[ ]--[ ]"\$0"\)"[ ]&&[ ]echo[ ]"\$PWD"\)"/
    )?
    (?P<word> [^\r\n]+ ) [ ]"\$0"[ ]"\$@"\n
    '[ ]'''\n
    """,
    re.VERBOSE | re.ASCII,
)
_ENCODING_DECLARATION = re.compile(rb"[ \t\f]*#.*?coding[:=][ \t]*([-\w.]*)")

# How a single quote is written between single quotes: by shlex and uv, and by older releases of uv.
_ESCAPED_QUOTES = ("'\"'\"'", "'\\''")
_OCTAL_WORD = re.compile(r"\"\$\(printf %b(?: '\\'0[0-3][0-7][0-7])+\)\"")
# pip escapes nothing, so the shell would act on these characters.
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'[$`"\\]')
_SPECIAL_WITHOUT_QUOTES = re.compile(r"""[ \t$`"'\\;&|<>()*?\[{]""")


class Shebang(NamedTuple):
    """The first lines of an installed script, and the Python that they name."""

    text: bytes
    # A path, or a bare name that is looked up on PATH or beside the script.
    interpreter: str
    is_beside_script: bool = False
    # False if the system, the shell or Python would take the path for something more than a path.
    is_literal: bool = True
    # The encoding that the lines declare for the whole script.
    encoding: str | None = None

    @property
    def program_before_blank(self) -> str | None:
        """Return the program that a `#!` line really runs if its path has a blank, and otherwise None."""
        if self.is_literal or self.text.startswith(b"#!/bin/sh\n"):
            return None
        return re.split(r"[ \t]", self.interpreter)[0]


def parse(script: bytes) -> Shebang | None:
    """Return the shebang at the start of a file, or None if no installer writes such lines."""
    text = _decode(script[:MAX_BYTES])
    shell_lines = _SHELL_LINES.match(text)
    if shell_lines:
        return _from_shell_lines(shell_lines)
    through_path = _THROUGH_PATH.match(text)
    if through_path:
        return Shebang(_encode(through_path[0]), through_path["name"])
    line = _ONE_LINE.match(text)
    # Python would take a declaration in the path for the script's encoding, and misread the rest.
    if line is None or declared_encoding(_encode(line[0])) is not None:
        return None
    path = line["path"] or line["windows_path"]
    if not _PYTHON_PATH.fullmatch(path):
        return None
    # Only Windows drops a carriage return. Elsewhere it is part of the name of another program.
    if path.startswith("/") and "\r" in line[0]:
        return None
    is_split = path.startswith("/") and (" " in path or "\t" in path)
    return Shebang(_encode(line[0]), path, is_literal=not is_split)


def parse_in_place_of(first_line: bytes, script: bytes) -> Shebang | None:
    """Return the shebang that an installer wrote in place of a wheel's `#!python` line, or else None."""
    shebang = parse(script)
    if shebang:
        return shebang
    # Older releases of uv keep the rest of that line, such as the interpreter's flags. None adds any.
    rest_of_line = first_line.removeprefix(PLACEHOLDER)
    shebang = parse(script[:MAX_BYTES].replace(rest_of_line, b"\n", 1))
    if shebang is None:
        return None
    text = shebang.text.removesuffix(b"\n") + rest_of_line
    if not script.startswith(text):
        return None
    return shebang._replace(text=text)


def declared_encoding(text: bytes) -> str | None:
    """Return the encoding that the first line of a text declares to Python, or None if it declares none."""
    declaration = _ENCODING_DECLARATION.match(text[:MAX_BYTES])
    if declaration is None:
        return None
    return declaration[1].decode()


def _from_shell_lines(lines: re.Match[str]) -> Shebang | None:
    word = lines["word"]
    path, is_literal = _unquote(word)
    expected = _PYTHON_NAME if lines["own_folder"] else _PYTHON_PATH
    if not expected.fullmatch(path):
        return None
    # Python must read the shell's lines as one string, which three quotes would end.
    if "'''" in word:
        is_literal = False
    return Shebang(_encode(lines[0]), path, bool(lines["own_folder"]), is_literal, lines["encoding"])


def _unquote(word: str) -> tuple[str, bool]:
    """Return the path for which an installer writes a shell word, and whether the word means just that."""
    if _OCTAL_WORD.fullmatch(word):
        codes = re.findall(r"'0(\d\d\d)", word)
        return _decode(bytes(int(code, 8) for code in codes)), True
    inner = word[1:-1]
    if word == f'"{inner}"':
        return inner, _SPECIAL_IN_DOUBLE_QUOTES.search(inner) is None
    for escaped_quote in _ESCAPED_QUOTES:
        path = inner.replace(escaped_quote, "'")
        if word == "'" + path.replace("'", escaped_quote) + "'":
            return path, "\\" not in path
    return word, _SPECIAL_WITHOUT_QUOTES.search(word) is None


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
