"""Turn the verdicts on caches into findings.

Caches that could not be judged for the same kind of reason share one message, so they become one warning.
"""

import os
import shlex
from collections.abc import Iterable, Sequence

from kernelsum.bytecode import interpreters
from kernelsum.bytecode.caches import CacheOutcome, Verdict
from kernelsum.bytecode.request import BytecodeRequest, BytecodeResult
from kernelsum.core.findings import Finding, uncovered, unreadable
from kernelsum.core.shell import Remedy

_PASSING = (CacheOutcome.SAME, CacheOutcome.HARMLESS)
_FAILING = (CacheOutcome.DIFFERS, CacheOutcome.REJECTED)
_CHECKED = (*_PASSING, *_FAILING)
_NEEDS_PYTHON = (CacheOutcome.NO_PYTHON, CacheOutcome.DOUBTFUL)
_NAMES_IN_A_MESSAGE = 4
# For the file that marks each kind of environment, where its interpreter is on Windows.
_WINDOWS_PYTHONS = {"pyvenv.cfg": r"Scripts\python.exe", "conda-meta": "python.exe"}


def summarise(verdicts: Sequence[Verdict], request: BytecodeRequest, *, is_on_host: bool) -> BytecodeResult:
    """Return the findings and the counts for a target's verdicts."""
    problems = [verdict for verdict in verdicts if verdict.outcome not in _PASSING]
    problems.sort(key=lambda verdict: verdict.cache)
    findings = []
    needing_python = []
    needing_pytest = []
    for verdict in problems:
        if verdict.outcome in _NEEDS_PYTHON:
            needing_python.append(verdict)
        elif verdict.outcome is CacheOutcome.NO_PYTEST:
            needing_pytest.append(verdict)
        else:
            findings.append(_error(verdict))
    unjudged = []
    if needing_python:
        unjudged += _report_missing_python(needing_python, request, is_on_host)
    if needing_pytest:
        unjudged += _report_missing_pytest(needing_pytest)
    return BytecodeResult(
        findings=findings,
        uncovered=unjudged,
        checked=len([verdict for verdict in verdicts if verdict.outcome in _CHECKED]),
        skipped=0,
        source_of={verdict.cache.path: verdict.cache.source for verdict in problems},
        compared={verdict.cache.path: verdict.compared for verdict in verdicts if verdict.compared},
    )


def _error(verdict: Verdict) -> Finding:
    """Report a cache that failed, whose comparison was not finished, or that could not be read."""
    path = verdict.cache.path
    if verdict.outcome in _FAILING:
        return Finding("bytecode", path, f"is not what Python {verdict.detail} compiles; deleting it is safe")
    if verdict.outcome is CacheOutcome.UNFINISHED:
        remedy = Remedy("Delete the cache, which is safe.")
        return Finding("unverified", path, f"was not checked, because {verdict.detail}", remedy=remedy)
    return unreadable(path, OSError(verdict.detail))


def _report_missing_python(
    verdicts: Sequence[Verdict], request: BytecodeRequest, is_on_host: bool
) -> list[Finding]:
    recorded_version = interpreters.normalise_version(request.recorded_version)
    environment_python = _environment_python(request.off_limits) if is_on_host else None
    message = _missing_python_message(verdicts, recorded_version)
    advice = _missing_python_advice(verdicts, recorded_version, environment_python)
    return _report_unjudged(verdicts, message, advice)


def _report_missing_pytest(verdicts: Sequence[Verdict]) -> list[Finding]:
    versions = _join_with_or(verdict.cache.pytest for verdict in verdicts)
    message = f"is bytecode that pytest {versions} rewrote, which only the same pytest can judge"
    advice = "Run kernelsum in a Python that has that pytest, or delete the caches."
    return _report_unjudged(verdicts, message, advice)


def _report_unjudged(verdicts: Iterable[Verdict], message: str, advice: str) -> list[Finding]:
    """Report each cache as uncovered, so that an anchored run fails.

    These are always reported: the target chooses its cache tags, and could name a Python that nobody has.
    """
    remedy = Remedy(advice)
    return [
        uncovered(verdict.cache.path, message, "unverified", group=".", remedy=remedy) for verdict in verdicts
    ]


def _missing_python_message(verdicts: Sequence[Verdict], recorded_version: str | None) -> str:
    reasons = []
    without_python = [verdict for verdict in verdicts if verdict.outcome is CacheOutcome.NO_PYTHON]
    if without_python:
        names = _join_with_or(_describe_tag(verdict.cache.tag) for verdict in without_python)
        reason = f"is bytecode of {names}, which no interpreter found outside the target can judge"
        broken_pythons = [verdict.detail for verdict in without_python if verdict.detail]
        if broken_pythons:
            reason += f" ({min(broken_pythons)} does not start)"
        reasons.append(reason)
    versions = {verdict.detail for verdict in verdicts if verdict.outcome is CacheOutcome.DOUBTFUL}
    if versions:
        reasons.append(
            f"is not what Python {_join_with_or(versions)} compiles, "
            f"which proves nothing since the environment records Python {recorded_version}"
        )
    return ", or ".join(reasons)


def _missing_python_advice(
    verdicts: Sequence[Verdict], recorded_version: str | None, environment_python: str | None
) -> str:
    """Say which interpreter to give: the recorded one if it wrote any of the caches."""
    tags = sorted({verdict.cache.tag for verdict in verdicts})
    recorded_tags = [tag for tag in tags if _is_tag_of(tag, recorded_version)]
    if recorded_tags and environment_python:
        return (
            f"Give Python {recorded_version} with --python, or delete the caches. "
            f"If you trust the environment's own interpreter, that is `--python {environment_python}`."
        )
    if recorded_tags:
        tag = recorded_tags[0]
        wanted = f"Python {recorded_version}"
    else:
        tag = tags[0]
        wanted = f"the {_describe_tag(tag)} that wrote them"
    command = interpreters.command_name(tag) or "EXE"
    return f"Give {wanted} with --python, or delete the caches. An example is `--python {command}`."


def _is_tag_of(tag: str, version: str | None) -> bool:
    tag_version = interpreters.version_of_tag(tag)
    if version is None or tag_version is None:
        return False
    return interpreters.version_fits(version, tag_version)


def _describe_tag(tag: str) -> str:
    """Return a name such as "Python 3.11", or the tag itself if it is of an unknown kind."""
    version = interpreters.version_of_tag(tag)
    if version is None:
        return tag
    implementation = "PyPy" if tag.startswith("pypy") else "Python"
    return f"{implementation} {version}"


def _environment_python(prefixes: Iterable[str]) -> str | None:
    """Return the environment's interpreter, quoted for the shell, if it can be shown between backticks."""
    for prefix in prefixes:
        if not prefix.isprintable() or "`" in prefix:
            continue
        for marker, windows_python in _WINDOWS_PYTHONS.items():
            if os.path.exists(os.path.join(prefix, marker)):
                python = windows_python if os.name == "nt" else "bin/python"
                return shlex.quote(os.path.join(prefix, python))
    return None


def _join_with_or(names: Iterable[str]) -> str:
    """Join the first few names with "or". Shorter names come first, so that 3.9 precedes 3.10."""
    ordered = sorted(set(names), key=lambda name: (len(name), name))
    shown = ordered[:_NAMES_IN_A_MESSAGE]
    if len(ordered) > len(shown):
        shown.append("another")
    return " or ".join(shown)
