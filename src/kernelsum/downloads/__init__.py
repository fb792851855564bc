"""`kernelsum fetch`, the only part that uses the network, and the report that it gives.

`fetch` decides which wheels are needed, `places` where to look for them, `client` talks to indexes, and
`folder` keeps the files. Only `client` needs the extra `fetch`.
"""

from dataclasses import dataclass
from typing import Literal

from kernelsum.reports import wording
from kernelsum.reports.wording import Line

FetchStatus = Literal["fetched", "present", "no-wheel", "failed"]

_STYLES: dict[FetchStatus, str] = {"fetched": "green", "no-wheel": "yellow", "failed": "bold red"}


@dataclass(frozen=True)
class FetchedWheel:
    """What became of one installed distribution's wheel."""

    name: str
    version: str | None
    # "no-wheel" says that the lock has no wheel to fetch, and "failed" that one could not be had.
    status: FetchStatus
    # Where the wheel is now, if it was fetched or was present.
    path: str | None = None
    # Why there is no wheel, or what the wheel replaced, as the rest of a sentence.
    message: str = ""

    def __str__(self) -> str:
        subject = self.path or f"{self.name} {self.version or ''}".rstrip()
        return f"{subject} {self.message}".rstrip()


@dataclass(frozen=True)
class FetchReport:
    """The result of `kernelsum.fetch`. `str` gives the command's output."""

    wheels: tuple[FetchedWheel, ...]

    @property
    def ok(self) -> bool:
        """Tell whether every wheel that the lock has for an installed distribution is there now."""
        return not self._with_status("failed")

    def lines(self) -> list[Line]:
        """Return a line for each distribution whose wheel was not there already, and then the totals."""
        lines: list[Line] = []
        for status, style in _STYLES.items():
            for wheel in self._with_status(status):
                lines.append([(f"{status.replace('-', ' '):<9}", style), (wording.printable(str(wheel)), "")])
        totals = [
            f"{wording.count(len(self._with_status('fetched')), 'wheel')} fetched",
            f"{len(self._with_status('present')):,} already there",
        ]
        if self._with_status("no-wheel"):
            totals.append(f"{len(self._with_status('no-wheel')):,} without a locked wheel")
        verdict = ("OK:", "bold green")
        if not self.ok:
            verdict = ("FAILED:", "bold red")
            totals.append(f"{len(self._with_status('failed')):,} could not be had")
        lines.append([verdict, (f" {', '.join(totals)}", "")])
        return lines

    def _with_status(self, status: FetchStatus) -> list[FetchedWheel]:
        return [wheel for wheel in self.wheels if wheel.status == status]

    def __str__(self) -> str:
        return wording.plain_text(self.lines()).rstrip("\n")
