"""Reports made by hand, and readers of what the formats make of them."""

from dataclasses import replace

from markdown_it import MarkdownIt

from kernelsum.core.findings import Finding, fails
from kernelsum.core.report import ManifestSummary, Report, TargetSummary, to_reported
from kernelsum.reports.text import TextReport
from kernelsum.reports.wording import plain_text


def manifest(path, target="t", *, by=None, listed_by=None):
    return ManifestSummary(target, path, "record", 2, bool(by), by, listed_by, None, None, None, None, False)


def found(kind, path, *manifests, target="t", message="is wrong", **fields):
    return replace(to_reported(Finding(kind, path, message, manifests), target), **fields)


def report(manifests=(), findings=(), *, strict=False, targets=None, repairs=()):
    labels = dict.fromkeys(item.target for item in (*manifests, *findings) if item.target)
    targets = targets or [TargetSummary(label, label, False) for label in labels]
    ok = not any(fails(item, strict) for item in findings)
    return Report(1, ok, strict, 1, 1, 0, 0, tuple(targets), tuple(manifests), tuple(findings), (), repairs)


def text(made, width=80, verbose=False):
    return plain_text(TextReport(made, width, verbose=verbose).lines())


def parsed(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)


def shown(markdown):
    """The text of each paragraph, heading and cell."""
    inline = [token for token in parsed(markdown) if token.type == "inline"]
    return ["".join(child.content for child in token.children) for token in inline]
