"""A manifest while a parser fills it in, with the rules that every format shares."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from itertools import repeat

from kernelsum.core import digests, limits, paths
from kernelsum.core.digests import SIZES, Spelling, UsualSpelling
from kernelsum.core.manifest import FileDigest, Format, FormatRules, Manifest, Provenance, make_entries

_PASTED = r"\s*(?:\||\+|@@|```|\d+(?:[:|\s\u2192]))"
_PASTED_ADVICE = "it looks copied from a web page or a diff, so it is not the raw file"
_SHOWN_PROBLEMS = 3

_NO_SIZES = repeat(None)


class Builder:
    def __init__(self, name: Format, rules: FormatRules) -> None:
        self._name, self._rules = name, rules
        self.entries: list[FileDigest] = []
        self.problems: list[str] = []
        # Each tolerated spelling, with where it was first seen.
        self._oddities: dict[str, str] = {}
        self._escaping: set[str] = set()
        self.excused: dict[str, str] = {}
        self.links: set[str] = set()
        self.provenance = Provenance()
        self.is_clear_signed = False

    def reject(self, line: int | None, why: str, text: str = "") -> None:
        advice = f"; {_PASTED_ADVICE}" if re.match(_PASTED, text) else ""
        self.problems.append((f"line {line} " if line else "") + why + advice)

    def reject_entry(self, name: object, why: ValueError) -> None:
        self.reject(None, f"the entry {str(name)[:300]!r} {why}")

    def tolerate(self, line: int | None, what: str) -> None:
        self._oddities.setdefault(what, f" (line {line})" if line else "")

    def clean_path(self, path: str, line: int | None = None, *, escaped: bool = False) -> str:
        """An entry's path in normal form. Raises ValueError if it names no file."""
        if len(path) > limits.PATH_CHARACTERS:
            raise ValueError(f"has a name of more than {limits.PATH_CHARACTERS:,} characters")
        if "\\" in path and not escaped:
            self.tolerate(line, "backslashes as separators")
            path = path.replace("\\", "/")
        if not paths.is_normal(path) or "\0" in path or path[1:2] == ":":
            written, path = path, posixpath.normpath(path)
            if path == ".":
                raise ValueError("names no file")
            if paths.escapes(path):
                self._escaping.add(path)
            elif written.removeprefix("./") != path:
                self.tolerate(line, "a path with redundant parts")
        return path

    def add_tidy(
        self,
        names: Sequence[str],
        algorithm: str,
        texts: Sequence[str],
        usual: UsualSpelling,
        sizes: Iterable[int | None] = _NO_SIZES,
    ) -> bool:
        """Add many entries at once if none needs cleaning or a remark, else add nothing.

        Nearly every manifest is tidy, and this is several times faster than `add`.
        """
        joined = "/".join(names)
        if not paths.is_normal(joined) or any(mark in joined for mark in "\\\0:"):
            return False
        if max(map(len, names)) > limits.PATH_CHARACTERS:
            return False
        found = digests.decode_all(texts, SIZES[algorithm], usual) if algorithm in SIZES else None
        if found is not None:
            self.entries += make_entries(zip(names, repeat(algorithm), found, sizes, repeat(usual)))
        return found is not None

    def add(
        self, path: str, algorithm: str, text: str, usual: Spelling, line: int | None, size: int | None = None
    ) -> None:
        """Add the entry for a clean path. Raises ValueError if `text` is not a digest."""
        length = SIZES.get(algorithm)
        if length is None:
            self.entries.append(FileDigest(path, algorithm, None, size))
            return
        try:
            digest, spelling = digests.decode(text, length, usual)
        except ValueError:
            raise ValueError(f"has no valid {algorithm} digest") from None
        if spelling != usual and (usual, spelling) != ("hex", "upper-hex"):
            self.tolerate(line, f"digests spelt in {spelling}, not {usual}")
        self.entries.append(FileDigest(path, algorithm, digest, size, spelling))

    def finish(self, *, may_be_empty: bool = False, quotes_names: bool = True) -> Manifest:
        """Repeated entries that agree count once."""
        limits.check_entries(len(self.entries))
        names = [entry[0] for entry in self.entries]
        if len(set(names)) < len(self.entries):
            self.entries = list({entry[:4]: entry for entry in self.entries}.values())
        if not (self.entries or self.problems or may_be_empty):
            self.reject(None, "lists no files")
        more = len(self.problems) - _SHOWN_PROBLEMS
        problem = "; ".join(self.problems[:_SHOWN_PROBLEMS]) + (f"; and {more:,} more" if more > 0 else "")
        if problem.startswith(("line ", "the entry ")):
            problem = f"is damaged: {problem}"
        oddities = "; ".join(what + where for what, where in self._oddities.items())
        return Manifest(
            self._name,
            self._rules,
            self.entries,
            self.provenance,
            problem=problem or None,
            oddity=f"has {oddities}" if oddities else None,
            escaping=frozenset(self._escaping),
            padded=frozenset(() if quotes_names else [name for name in names if name.strip(" \t") != name]),
            links=frozenset(self.links),
            excused=self.excused,
            is_clear_signed=self.is_clear_signed,
        )
