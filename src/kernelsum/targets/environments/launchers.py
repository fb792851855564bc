"""The launchers and first lines that installers write, and that a wheel therefore has no digest for."""

import re
from collections.abc import Mapping

from kernelsum import formats

ENTRY_POINTS = "entry_points.txt"
# No launcher or first line is longer.
LONGEST = 8192

_PYTHON = rb"(?:python|pypy)[\d.]*[tw]?(?:\.exe)?"
# What installers put in place of `#!python`: the interpreter, or a fixed shell line that runs it.
_SHEBANG = re.compile(
    rb"#!/bin/sh\n'''exec' (?:\"\$\(dirname -- \"\$\(realpath -- \"\$0\"\)\"\)\"/)?"
    rb"(?:'[^'\r\n]*" + _PYTHON + rb"'|\"[^\"$`\\\r\n]*" + _PYTHON + rb"\"|[\w./+-]*" + _PYTHON + rb")"
    rb" \"\$0\" \"\$@\"\n' '''\n"
    rb"|#!(?:/usr/bin/env |\"?(?:[^\s]| (?![-/]))*[/\\])" + _PYTHON + rb"\"?(?P<flags> [^\r\n]*\r?|\r?)\n"
)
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
_BODY = re.compile(
    r"(?:# -\*- coding: utf-8 -\*-\n)?(?P<re>import re\n)?import sys\n\n?(?P<above>from .+\n\n?)?"
    r"if __name__ == '__main__':\n(?P<inside>    from .+\n)?"
    rf"(?P<fix>{'|'.join(map(re.escape, _NAME_FIXES))})    sys\.exit\((?P<call>[\w.]+)\(\)\)\n"
)
# pip gives itself one more launcher for the Python version, in place of any that its wheel declares.
_VERSIONED = re.compile(r"(pip|wheel|easy_install)-?\d+(?:\.\d+)?")

# For each launcher's name, the module and the object that it calls.
EntryPoints = Mapping[str, tuple[str, str]]


def declared(data: bytes) -> EntryPoints:
    import configparser

    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string("\n".join(map(str.strip, formats.text_of(data).splitlines())))
    except configparser.Error:
        return {}
    return {
        name: (found[1], found[2])
        for section in filter(parser.has_section, ("console_scripts", "gui_scripts"))
        for name, value in parser[section].items()
        if (found := re.match(r"([\w.-]+)\s*:\s*([\w.]+)", value))
    }


def is_optional(name: str) -> bool:
    return _VERSIONED.fullmatch(name) is not None


def entry_point_of(file_name: str, entry_points: EntryPoints) -> tuple[str, str] | None:
    name = re.sub(r"\.exe$|-script\.pyw?$", "", file_name)
    versioned = _VERSIONED.fullmatch(name)
    return entry_points.get(name) or (entry_points.get(versioned[1]) if versioned else None)


def only_calls(data: bytes, entry_point: tuple[str, str]) -> bool:
    """Whether a launcher does nothing but import and call the entry point."""
    shebang = _SHEBANG.match(data)
    if shebang is None or (shebang["flags"] or b"").strip() or re.search(rb"coding[:=]", shebang[0]):
        return False
    found = _BODY.fullmatch(data[shebang.end() :].decode("utf-8", "replace").replace('"', "'"))
    if found is None or bool(found["re"]) < ("re.sub" in found["fix"]):
        return False
    module, call = entry_point
    imported = ((found["above"] or "") + (found["inside"] or "")).strip()
    return found["call"] == call and imported == f"from {module} import {call.partition('.')[0]}"


def plainest(entry_point: tuple[str, str]) -> bytes:
    """What is expected in the place of a launcher that does more than it should."""
    module, call = entry_point
    lines = (
        f"from {module} import {call.partition('.')[0]}\nif __name__ == '__main__':\n    sys.exit({call}())"
    )
    return f"#!/usr/bin/env python3\nimport sys\n{lines}\n".encode()


def as_installed(script: bytes, head: bytes) -> bytes | None:
    """A wheel's `#!python` script with the installed first line, if an installer could have written it."""
    shebang = _SHEBANG.match(head)
    first_line, _, body = script.partition(b"\n")
    # Some installers keep the interpreter's flags and some drop them, but none adds any.
    if shebang is None or (shebang["flags"] or b"").split() not in ([], first_line.split()[1:]):
        return None
    return None if re.search(rb"coding[:=]", shebang[0]) else shebang[0] + body
