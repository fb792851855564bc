"""Keep the commands that could do harm out of a remedy, whichever part of kernelsum wrote it.

The target under test chooses the paths in a command, and a command that starts an installation's Python
runs code from that installation. Every remedy of a report passes through `Safeguards.apply`.
"""

import os
import re
from collections.abc import Sequence

from kernelsum.core import paths, shell
from kernelsum.core.findings import Finding
from kernelsum.core.shell import Command, Remedy
from kernelsum.targets.target import Target

# This takes nothing from an installation but the names of its distributions, and runs none of it.
_FETCH = ("kernelsum", "fetch")
# A sentence, in which a command in backticks may hold full stops.
_SENTENCE = r"(?:`[^`]*`|[^.]|\.(?=\S))+\.?"
_MAX_PATHS_NAMED = 3


class Safeguards:
    """The rules for the commands that may be printed for one target."""

    def __init__(self, target: Target, findings: Sequence[Finding], is_anchored: bool) -> None:
        # An anchored run asks whether an installation was tampered with. If so, nothing in it can be used.
        self.distrusts_installation = is_anchored and target.runtime is not None
        self._startup_code: Sequence[str] = ()
        self._is_pip_reported = False
        if findings and target.runtime and not is_anchored and target.tree.locate(""):
            # The rules for environments are slow to import, and most runs never get here.
            from kernelsum.targets.environments import startup

            self._startup_code = startup.find_startup_code(target.tree, findings)
            self._is_pip_reported = startup.concerns_pip(findings)

    def apply(self, remedy: Remedy) -> Remedy:
        """Return a remedy as it is if all its commands are safe, and otherwise in words alone."""
        if self.distrusts_installation:
            return _without_use_of_installation(remedy)
        if self._startup_code and any(map(_may_start_python, remedy.commands)):
            return remedy.in_words(self._startup_advice())
        if not all(map(self._is_safe, remedy.commands)):
            return remedy.in_words()
        return remedy

    def _is_safe(self, command: Command) -> bool:
        if shell.is_removal(command):
            return all(map(_may_be_removed, command.operands))
        if shell.is_move(command):
            source, destination = command.words[-2:]
            return _may_be_moved(source, destination)
        # The pip on PATH is the installation's own once that is activated.
        return not (self._is_pip_reported and command.words[0] == "pip")

    def _startup_advice(self) -> str:
        names = ", ".join(self._startup_code[:_MAX_PATHS_NAMED])
        if len(self._startup_code) > _MAX_PATHS_NAMED:
            names += f" and {len(self._startup_code) - _MAX_PATHS_NAMED:,} more"
        # The target chose the names, and backticks in a remedy mark a command.
        names = names.replace("`", "'")
        return (
            f"Run no installer here yet: it would start this Python, and with it {names}. Move that out of "
            "the environment, or waive it if you trust it, and verify again to get the commands."
        )


def _without_use_of_installation(remedy: Remedy) -> Remedy:
    """Drop each command but `kernelsum fetch`, and each sentence of the advice that quotes one."""
    advice = remedy.advice
    if "`" in advice:
        sentences = [sentence.strip() for sentence in re.findall(_SENTENCE, advice)]
        advice = " ".join(filter(_quotes_only_fetch, sentences))
    commands = tuple(command for command in remedy.commands if _is_fetch(command.words))
    return Remedy(advice, commands, remedy.packages)


def _quotes_only_fetch(sentence: str) -> bool:
    return all(_is_fetch(command.split()) for command in re.findall("`([^`]*)`", sentence))


def _is_fetch(words: Sequence[str]) -> bool:
    return tuple(words[: len(_FETCH)]) == _FETCH


def _may_start_python(command: Command) -> bool:
    return not shell.only_changes_files(command) and command.words[0] != "kernelsum"


def _may_be_removed(location: str) -> bool:
    """Tell whether a path is a bytecode cache, one of pip's leftovers or a dist-info, behind no link."""
    name = paths.base_name(location.replace(os.sep, "/"))
    is_disposable = name.endswith((".pyc", ".dist-info")) or name.startswith("~")
    return is_disposable and _has_no_link(location)


def _may_be_moved(source: str, destination: str) -> bool:
    """Tell whether a move would replace nothing, and would neither follow a link nor break one."""
    if os.path.lexists(destination) or not _has_no_link(source) or not _has_no_link(destination):
        return False
    folder = os.path.dirname(destination)
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder)


def _has_no_link(location: str) -> bool:
    """Tell whether no part of an absolute path is a link. A tree's root has had its own links resolved."""
    try:
        return os.path.realpath(location) == os.path.normpath(location)
    except ValueError:
        # A manifest can list a name that no file could have.
        return False
