"""Recognise what a failed download or checkout leaves in a file's place."""

import re

from kernelsum.core.findings import Cause

HEAD_BYTES = 1024

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\s.*?oid sha256:([0-9a-f]{64})", re.S)
_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype\s+html|html|head|body)\b", re.I)


def recognise(data: bytes, sha256: bytes | None = None) -> tuple[Cause, str] | None:
    """The cause and its remedy. `sha256` is the digest that the file should have had."""
    head = data[:HEAD_BYTES]
    if pointer := _POINTER.match(head):
        if sha256 is None:
            remedy = "run `git lfs pull` and verify again"
        elif pointer[1].decode() == sha256.hex():
            remedy = "`git lfs pull` will fetch the listed bytes"
        else:
            remedy = "it names other bytes, so pulling will not help: check out the right revision"
        return "lfs-pointer", f"is a Git LFS pointer; {remedy}"
    if _PAGE.match(head):
        return "html-page", "is an HTML page, such as an error or login page; download the raw file again"
    return None
