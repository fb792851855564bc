"""Recognise the launchers and `#!` lines that installers write, for which a wheel has no digest.

A launcher is the small script that an installer generates for an entry point.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kernelsum import formats

ENTRY_POINTS = "entry_points.txt"
# No launcher or `#!` line is longer.
MAX_BYTES = 8192

_PYTHON = rb"(?:python|pypy)[\d.]*[tw]?(?:\.exe)?"
# What installers put in place of `#!python`.
_SHEBANG = re.compile(
    rb"""
    # Fixed shell lines that run the interpreter, for a path that a `#!` line cannot hold.
    \#!/bin/sh\n
    '''exec'[ ]
    # In a relocatable environment, the path starts at the script's own folder.
    (?: "\$\(dirname[ ]--[ ]"\$\(realpath[ ]--[ ]"\$0"\)"\)"/ )?
    # The path is quoted or plain, and has nothing that the shell would expand.
    (?: ' [^'\r\n]* PYTHON '
      | " [^"$`\\\r\n]* PYTHON "
      | [\w./+-]* PYTHON
    )
    [ ]"\$0"[ ]"\$@"\n
    '[ ]'''\n

    # Or the interpreter itself. Its path may hold a space, but none that starts an option or another path.
    | \#!
    (?: /usr/bin/env[ ]
      | "? (?: [^\s] | [ ](?![-/]) )* [/\\]
    )
    PYTHON "?
    (?P<flags> [ ][^\r\n]*\r? | \r? ) \n
    """.replace(b"PYTHON", _PYTHON),
    re.VERBOSE,
)
# Python would take this for the script's encoding, which could give the rest another meaning.
_ENCODING_DECLARATION = re.compile(rb"coding[:=]")

# The ways in which installers drop Windows's endings from the program's name.
_NAME_FIXES = (
    "",
    "    sys.argv[0] = re.sub(r'(-script\\.pyw|\\.exe)?$', '', sys.argv[0])\n",
    "    sys.argv[0] = re.sub(r'(-script\\.pyw?|\\.exe)?$', '', sys.argv[0])\n",
    "    sys.argv[0] = sys.argv[0].removesuffix('.exe')\n",
    "    if sys.argv[0].endswith('.exe'):\n        sys.argv[0] = sys.argv[0][:-4]\n",
    "    if sys.argv[0].endswith('-script.pyw'):\n        sys.argv[0] = sys.argv[0][:-11]\n"
    "    elif sys.argv[0].endswith('.exe'):\n        sys.argv[0] = sys.argv[0][:-4]\n",
)
_ANY_NAME_FIX = "|".join(map(re.escape, _NAME_FIXES))
# A launcher after its `#!` line, with all quotes made single.
_LAUNCHER_BODY = re.compile(
    rf"""
    (?: \#[ ]-\*-[ ]coding:[ ]utf-8[ ]-\*-\n )?
    (?P<import_re> import[ ]re\n )?
    import[ ]sys\n \n?
    (?P<import_above> from[ ].+\n \n? )?
    if[ ]__name__[ ]==[ ]'__main__':\n
    (?P<import_inside> [ ][ ][ ][ ] from[ ].+\n )?
    (?P<name_fix> {_ANY_NAME_FIX} )
    [ ][ ][ ][ ] sys\.exit\( (?P<function> [\w.]+ ) \(\) \)\n
    """,
    re.VERBOSE,
)
# pip gives these one more launcher for the Python version, in place of any that their wheels declare.
_VERSIONED_NAME = re.compile(r"(?P<plain_name>pip|wheel|easy_install)-?\d+(?:\.\d+)?")


class EntryPoint(NamedTuple):
    """What a launcher calls."""

    module: str
    # This may be dotted, as in `App.run`.
    function: str

    @property
    def import_statement(self) -> str:
        return f"from {self.module} import {self.function.partition('.')[0]}"


# The entry points of a distribution, by the name of their launcher.
EntryPoints = Mapping[str, EntryPoint]


def parse_entry_points(data: bytes) -> EntryPoints:
    """Return the scripts that an entry_points.txt declares. A damaged file declares none."""
    import configparser

    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    # Keep the case of names.
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    lines = [line.strip() for line in formats.text_or_empty(data).splitlines()]
    try:
        parser.read_string("\n".join(lines))
    except configparser.Error:
        return {}
    entry_points = {}
    for section in ("console_scripts", "gui_scripts"):
        if not parser.has_section(section):
            continue
        for name, value in parser[section].items():
            reference = re.match(r"(?P<module>[\w.-]+)\s*:\s*(?P<function>[\w.]+)", value)
            if reference:
                entry_points[name] = EntryPoint(reference["module"], reference["function"])
    return entry_points


def is_optional(name: str) -> bool:
    """Tell whether an installer may leave out a declared launcher, because it names a Python version."""
    return _VERSIONED_NAME.fullmatch(name) is not None


def entry_point_of(file_name: str, entry_points: EntryPoints) -> EntryPoint | None:
    """Return the entry point whose launcher has this file name, if there is one."""
    name = re.sub(r"\.exe$|-script\.pyw?$", "", file_name)
    if name in entry_points:
        return entry_points[name]
    versioned = _VERSIONED_NAME.fullmatch(name)
    if versioned:
        return entry_points.get(versioned["plain_name"])
    return None


def only_calls(launcher: bytes, entry_point: EntryPoint) -> bool:
    """Tell whether a launcher does nothing but import and call the entry point."""
    shebang = _match_shebang(launcher)
    if shebang is None or _interpreter_flags(shebang):
        return False
    text = launcher[shebang.end() :].decode("utf-8", "replace")
    body = _LAUNCHER_BODY.fullmatch(text.replace('"', "'"))
    if body is None:
        return False
    uses_re = "re.sub" in body["name_fix"]
    if uses_re and not body["import_re"]:
        return False
    imports = (body["import_above"] or "") + (body["import_inside"] or "")
    return imports.strip() == entry_point.import_statement and body["function"] == entry_point.function


def simplest_launcher(entry_point: EntryPoint) -> bytes:
    """Return the content to expect in place of a launcher that does more than it should."""
    return (
        "#!/usr/bin/env python3\n"
        "import sys\n"
        f"{entry_point.import_statement}\n"
        "if __name__ == '__main__':\n"
        f"    sys.exit({entry_point.function}())\n"
    ).encode()


def with_installed_shebang(script: bytes, installed_head: bytes) -> bytes | None:
    """Give a wheel's `#!python` script the `#!` line of the installed file.

    Return None if no installer could have written that line.
    """
    shebang = _match_shebang(installed_head)
    if shebang is None:
        return None
    first_line, _, body = script.partition(b"\n")
    shipped_flags = first_line.split()[1:]
    installed_flags = _interpreter_flags(shebang)
    # Some installers keep the interpreter's flags and some drop them, but none adds any.
    if installed_flags and installed_flags != shipped_flags:
        return None
    return shebang[0] + body


def _match_shebang(script: bytes) -> re.Match[bytes] | None:
    """Match the start of a script, if it only runs Python and declares no encoding."""
    shebang = _SHEBANG.match(script)
    if shebang is None or _ENCODING_DECLARATION.search(shebang[0]):
        return None
    return shebang


def _interpreter_flags(shebang: re.Match[bytes]) -> list[bytes]:
    return (shebang["flags"] or b"").split()
