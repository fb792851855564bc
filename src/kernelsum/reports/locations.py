"""Where findings are, for the formats that point at a file."""

import os

from kernelsum.core.findings import Finding
from kernelsum.core.report import Report


class Locations:
    """Relative to the working folder if they are under it. An archive or image stands for its members."""

    def __init__(self, report: Report) -> None:
        self._here = os.path.join(os.getcwd(), "")
        self._roots = {item.target: (os.path.abspath(item.root), item.archive) for item in report.targets}

    def of(self, item: Finding) -> str:
        root, is_archive = self._roots.get(item.target, (self._here, True))
        # An unsafe path is a manifest's claim, and could point anywhere.
        is_whole = is_archive or item.kind == "unsafe-path"
        location = root if is_whole else os.path.normpath(os.path.join(root, item.path))
        if location + os.sep == self._here:
            return "."
        return location.removeprefix(self._here).replace(os.sep, "/") or "."
