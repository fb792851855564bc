"""Put verdicts into words. What could not be judged shares one reason, so that it is one warning."""

import os
import shlex
from collections.abc import Iterable, Sequence

from kernelsum.bytecode import interpreters
from kernelsum.bytecode.caches import BytecodeRequest, BytecodeResult, CacheOutcome, Verdict
from kernelsum.core.findings import Finding, uncovered, unreadable
from kernelsum.core.shell import Remedy

_PASSING = (CacheOutcome.SAME, CacheOutcome.HARMLESS)
_FAILING = (CacheOutcome.DIFFERS, CacheOutcome.REJECTED)
_MOST_NAMED = 4


def result(verdicts: Sequence[Verdict], request: BytecodeRequest, *, is_on_host: bool) -> BytecodeResult:
    problems = sorted(
        (each for each in verdicts if each.outcome not in _PASSING), key=lambda each: each.cache
    )
    gaps = []
    if unjudged := [
        each for each in problems if each.outcome in (CacheOutcome.NO_PYTHON, CacheOutcome.DOUBTFUL)
    ]:
        recorded = interpreters.release(request.recorded_version)
        own = _own_python(request.off_limits) if is_on_host else None
        gaps += _gaps(unjudged, _why(unjudged, recorded), _remedy(unjudged, recorded, own))
    if rewritten := [each for each in problems if each.outcome is CacheOutcome.NO_PYTEST]:
        versions = _either(each.cache.pytest for each in rewritten)
        why = f"is bytecode that pytest {versions} rewrote, which only the same pytest can judge"
        gaps += _gaps(rewritten, why, "Run kernelsum in a Python that has that pytest, or delete the caches.")
    return BytecodeResult(
        findings=[found for each in problems if (found := _finding(each))],
        gaps=gaps,
        checked=sum(each.outcome in (*_PASSING, *_FAILING) for each in verdicts),
        skipped=0,
        source_of={each.cache.path: each.cache.source for each in problems},
    )


def _finding(verdict: Verdict) -> Finding | None:
    cache, outcome, detail = verdict
    if outcome in _FAILING:
        return Finding("bytecode", cache.path, f"is not what Python {detail} compiles; deleting it is safe")
    if outcome is CacheOutcome.UNFINISHED:
        remedy = Remedy("Delete the cache, which is safe.")
        return Finding("unverified", cache.path, f"was not checked, because {detail}", remedy=remedy)
    return unreadable(cache.path, OSError(detail)) if outcome is CacheOutcome.UNREADABLE else None


def _gaps(verdicts: Iterable[Verdict], why: str, remedy: str) -> list[Finding]:
    """Never silent: the tree wrote the tag and the record, so an anchored run must fail on these."""
    return [
        uncovered(each.cache.path, why, "unverified", group=".", remedy=Remedy(remedy)) for each in verdicts
    ]


def _why(verdicts: Sequence[Verdict], recorded: str | None) -> str:
    reasons = []
    if tags := {each.cache.tag for each in verdicts if each.outcome is CacheOutcome.NO_PYTHON}:
        names = _either(map(_name, tags))
        reasons.append(f"is bytecode of {names}, which no interpreter found outside the target can judge")
    if versions := {each.detail for each in verdicts if each.outcome is CacheOutcome.DOUBTFUL}:
        reasons.append(
            f"is not what Python {_either(versions)} compiles, "
            f"which proves nothing since the environment records Python {recorded}"
        )
    return ", or ".join(reasons)


def _name(tag: str) -> str:
    version = interpreters.minor(tag)
    return f"{'PyPy' if tag.startswith('pypy') else 'Python'} {version}" if version else tag


def _remedy(verdicts: Sequence[Verdict], recorded: str | None, own: str | None) -> str:
    tags = sorted({each.cache.tag for each in verdicts})
    recorded_tags = [
        tag for tag in tags if interpreters.is_release(recorded or "", interpreters.minor(tag) or "?")
    ]
    if recorded_tags and own:
        return f"If you trust the environment's own interpreter, give `--python {own}`; or delete the caches."
    tag = (recorded_tags or tags)[0]
    wanted = f"Python {recorded}" if recorded_tags else f"the {_name(tag)} that wrote them"
    command = interpreters.command(tag) or "EXE"
    return f"Give {wanted}, as in `--python {command}`; or delete the caches."


def _own_python(off_limits: Iterable[str]) -> str | None:
    """The environment's interpreter as a word for the shell, if it can stand between backticks."""
    for prefix in off_limits:
        for mark, on_windows in (("pyvenv.cfg", r"Scripts\python.exe"), ("conda-meta", "python.exe")):
            if os.path.exists(os.path.join(prefix, mark)) and prefix.isprintable() and "`" not in prefix:
                return shlex.quote(os.path.join(prefix, on_windows if os.name == "nt" else "bin/python"))
    return None


def _either(names: Iterable[str]) -> str:
    ordered = sorted(set(names), key=lambda name: (len(name), name))
    return " or ".join(ordered[:_MOST_NAMED] + ["another"] * (len(ordered) > _MOST_NAMED))
