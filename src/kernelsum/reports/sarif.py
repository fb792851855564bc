"""SARIF 2.1.0, with the kind of a finding as its rule."""

import os
from urllib.parse import quote

from kernelsum import __version__
from kernelsum.core.findings import Finding, Kind, fails
from kernelsum.core.report import Report
from kernelsum.reports import wording
from kernelsum.reports.escape import json_text, printable

_RULES: dict[Kind, str] = {
    "malformed": "A manifest cannot be parsed, or lists nothing",
    "untrusted": "A manifest or archive fails the pin, signature or commit that was asked for",
    "unsafe-path": "An entry or member is absolute, leaves the tree or is a link",
    "conflict": "A path has two digests, or is in an archive twice",
    "missing": "A listed file is absent",
    "unreadable": "A file cannot be read, or disagrees with its archive's directory",
    "modified": "A file's digest or size differs from its manifest",
    "bytecode": "A bytecode cache is not its source's compilation",
    "unverified": "There is nothing usable to check a file against",
    "unlisted": "No manifest vouches for a file",
    "nonstandard": "A manifest is untidy but unambiguous",
    "dirty": "The build had uncommitted changes",
    "uncovered": "A file lies outside every package",
    "unused": "A waiver or pin matched nothing",
}


def render(report: Report) -> str:
    locations = wording.Locations(report)
    rules = [{"id": kind, "shortDescription": {"text": text}} for kind, text in _RULES.items()]
    run = {
        "tool": {"driver": {"name": "kernelsum", "version": __version__, "rules": rules}},
        "results": [_result(item, locations.of(item), report.strict) for item in report.findings],
        "properties": {"ok": report.ok, "manifests": [vars(manifest) for manifest in report.manifests]},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json_text({"$schema": schema, "version": "2.1.0", "runs": [run]})


def _result(item: Finding, location: str, strict: bool) -> dict[str, object]:
    # Viewers read brackets in a message as a link.
    text = printable(wording.sentence(item)).replace("[", "\\[").replace("]", "\\]")
    result: dict[str, object] = {
        "ruleId": item.kind,
        "level": "error" if fails(item, strict) else "note" if item.severity == "waived" else "warning",
        "message": {"text": text},
        "locations": [
            {"physicalLocation": {"artifactLocation": {"uri": _uri(location)}, "region": {"startLine": 1}}}
        ],
        "properties": {"target": item.target, "path": item.path, "cause": item.cause},
    }
    if item.severity == "waived":
        result["suppressions"] = [{"kind": "external"}]
    return result


def _uri(location: str) -> str:
    try:
        quoted = quote(os.fsencode(location))
    except UnicodeEncodeError:
        # A manifest can name a file that no disk could hold.
        quoted = quote(printable(location))
    return f"file:///{quoted.lstrip('/')}" if os.path.isabs(location) else quoted
