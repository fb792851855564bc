"""Recognise the launchers that installers write, for which a wheel has no digest.

A launcher is the small script that an installer generates for an entry point.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kernelsum import formats
from kernelsum.targets.environments import shebangs
from kernelsum.targets.environments.shebangs import Shebang

ENTRY_POINTS = "entry_points.txt"
# No launcher is this long, so a read of this many bytes that holds a launcher holds the whole file.
MAX_BYTES = shebangs.MAX_BYTES + 4096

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
_DOUBLE_QUOTED = re.compile(r""" "([^"'\n]*)" """, re.VERBOSE)
# A launcher after its shebang, with every string in single quotes.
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


def shebang_of(launcher: bytes, entry_point: EntryPoint) -> Shebang | None:
    """Return a launcher's shebang, or None unless all the rest only imports and calls the entry point."""
    shebang = shebangs.parse(launcher)
    if shebang is None or shebang.encoding or len(launcher) >= MAX_BYTES:
        return None
    if not _only_calls(launcher[len(shebang.text) :].decode("utf-8", "replace"), entry_point):
        return None
    return shebang


def _only_calls(code: str, entry_point: EntryPoint) -> bool:
    body = _LAUNCHER_BODY.fullmatch(_DOUBLE_QUOTED.sub(r"'\1'", code))
    if body is None:
        return False
    uses_re = "re.sub" in body["name_fix"]
    if uses_re and not body["import_re"]:
        return False
    imports = (body["import_above"] or "") + (body["import_inside"] or "")
    return imports.strip(" \n") == entry_point.import_statement and body["function"] == entry_point.function


def simplest_launcher(entry_point: EntryPoint) -> bytes:
    """Return the content to expect in place of a launcher that does more than it should."""
    return (
        "#!python\n"
        "import sys\n"
        f"{entry_point.import_statement}\n"
        "if __name__ == '__main__':\n"
        f"    sys.exit({entry_point.function}())\n"
    ).encode()
