"""Recognise what a failed download or checkout leaves in a file's place."""

import re
from typing import NamedTuple

from kernelsum.core.findings import Cause

HEAD_BYTES = 1024

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\s.*?oid sha256:([0-9a-f]{64})", re.S)
_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype\s+html|html|head|body)\b", re.I)


class Lookalike(NamedTuple):
    cause: Cause
    # What completes a sentence that starts with the file's name.
    fault: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.fault}; {self.remedy[0].lower()}{self.remedy[1:-1]}"


def recognise(data: bytes, sha256: bytes | None = None) -> Lookalike | None:
    """`sha256` is the digest that the file should have had."""
    head = data[:HEAD_BYTES]
    if pointer := _POINTER.match(head):
        if sha256 is None or pointer[1].decode() == sha256.hex():
            return Lookalike(
                "lfs-pointer", "is a Git LFS pointer", "Fetch the real files with `git lfs pull`."
            )
        remedy = "Check out the right revision, since pulling will not help."
        return Lookalike("lfs-pointer", "is a Git LFS pointer to other bytes than those listed", remedy)
    if _PAGE.match(head):
        fault = "is an HTML page, such as an error or login page"
        return Lookalike("html-page", fault, "Download the raw file again.")
    return None
