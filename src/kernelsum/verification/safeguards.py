"""Keep the commands that could do harm out of a remedy, whichever part of kernelsum wrote it.

The target under test chooses the paths in a command, and a command that starts an installation's Python
runs code from that installation. Every remedy of a report passes through `Safeguards.apply`. Start-up code
concerns a whole run, so `warn_of_startup_code` is asked once all targets are checked.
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
        # An anchor or a baseline asks whether an installation was tampered with. If so, it cannot be used.
        has_baseline = any(placed.manifest.format == "checksums" for placed in target.outermost)
        self.distrusts_installation = target.runtime is not None and (is_anchored or has_baseline)
        self._is_pip_reported = False
        if target.runtime and not self.distrusts_installation:
            # The rules for environments are slow to import, and most runs never get here.
            from kernelsum.targets.environments import startup

            self._is_pip_reported = startup.concerns_pip(findings)

    def apply(self, remedy: Remedy) -> Remedy:
        """Return a remedy as it is if all its commands are safe, and otherwise in words alone."""
        if self.distrusts_installation:
            return _without_use_of_installation(remedy)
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


def starts_python(remedy: Remedy) -> bool:
    """Tell whether a remedy for an installation has a command that may start a Python, as installers do."""
    return any(map(_may_start_python, remedy.commands))


def warn_of_startup_code(sites: Sequence[tuple[str, Sequence[Finding]]]) -> Remedy | None:
    """Return the words that replace every installer's command, if a run has reported start-up code.

    `sites` gives the folder and the findings of each site. Which sites an installer's Python reads cannot be
    known without starting it, so start-up code in any of them counts.
    """
    from kernelsum.targets.environments import startup

    locations = startup.find_startup_code(sites)
    if not locations:
        return None
    names = ", ".join(locations[:_MAX_PATHS_NAMED])
    if len(locations) > _MAX_PATHS_NAMED:
        names += f" and {len(locations) - _MAX_PATHS_NAMED:,} more"
    # The target chose the names, and backticks in a remedy mark a command.
    names = names.replace("`", "'")
    return Remedy(
        f"Run no installer yet: it would start Python, which may run {names}. Move that away, or waive it "
        "if you trust it, and verify again to get the commands."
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
