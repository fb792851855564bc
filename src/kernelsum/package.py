"""Load single files of a package, each verified as it is read."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.core.findings import Finding, finding
from kernelsum.errors import IntegrityError, UsageError
from kernelsum.settings.options import StrPath, TrustOptions, check_options, required
from kernelsum.targets import classify
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node
from kernelsum.trust.policy import Policy
from kernelsum.verification import compare
from kernelsum.verification.check import conceal
from kernelsum.verification.load import load
from kernelsum.verification.plan import plan

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def open_package(path: StrPath, **options: Unpack[TrustOptions]) -> Package:
    """Authenticate and parse the manifests of a folder, wheel or zip, and read none of its payload.

    Raises IntegrityError if a manifest is untrusted or malformed.
    """
    check_options(options, TrustOptions)
    policy = Policy(options)
    target, *others = classify.classify(required(path))
    if others:
        raise UsageError(f"{path} has several site-packages folders; open one of them")
    try:
        return Package(target, policy)
    except BaseException:
        target.close()
        raise


class Package:
    """Made by `open_package`. It keeps no verdict, and any number of threads may read from it."""

    def __init__(self, target: Target, policy: Policy) -> None:
        self._target = target
        loaded = load(target, policy)
        if refusals := [item for item in loaded.findings if item.kind in ("malformed", "untrusted")]:
            raise self._failure(refusals)
        self._claims = compare.claims_on(loaded.sources)
        self._algorithms = plan(loaded.sources)
        self._faults = {
            item.path: item for item in [*loaded.findings, *target.tree.faults] if item.severity == "error"
        }

    def read_bytes(self, name: StrPath) -> bytes:
        """The very bytes that were hashed and found to match. Raises IntegrityError otherwise."""
        path = name if name in self._claims else posixpath.normpath(required(name).replace("\\", "/"))
        assert isinstance(path, str)
        if path in self._faults:
            raise self._failure([self._faults[path]])
        claims = self._claims.get(path)
        if claims is None:
            raise self._failure([finding("unlisted", path, "is not listed, so no manifest vouches for it")])
        found: Hashed | OSError
        try:
            data = b"".join(self._target.tree.chunks(path))
            found = hash_chunks((data,), self._algorithms[path])
        except OSError as error:
            found = error
        if problems := compare.judge(path, claims, Node.FILE, found):
            raise self._failure(problems[:1])
        return data

    def _failure(self, findings: Sequence[Finding]) -> IntegrityError:
        from kernelsum import model
        from kernelsum.reports import escape, wording

        label = self._target.label
        shown = [replace(conceal(self._target, item), target=label) for item in findings]
        message = "\n".join(
            escape.printable(f"{label}: {item.kind} {wording.sentence(item)}") for item in shown
        )
        return IntegrityError(message, [model.Finding.model_validate(item) for item in shown])

    def close(self) -> None:
        """Release an archive's file. A folder holds nothing open."""
        self._target.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
