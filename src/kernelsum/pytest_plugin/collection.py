"""One test for each package."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from kernelsum.core.report import Report
from kernelsum.core.verdicts import PackageVerdict, verdicts
from kernelsum.errors import KernelsumError
from kernelsum.pytest_plugin import settings
from kernelsum.reports.escape import printable
from kernelsum.reports.lines import plain
from kernelsum.reports.text import TextReport
from kernelsum.settings.options import check_options
from kernelsum.targets import classify
from kernelsum.targets.installation import Environment
from kernelsum.verification.run import run

_NAME = "kernelsum"
Key = tuple[str, str]


class Gate:
    """Collection only finds the packages. The first test that runs verifies them all, on all cores."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # Not a cached property: pytest 8 reads every attribute of a plugin when it is registered.
        self._reports: dict[Key, tuple[Report, PackageVerdict]] | KernelsumError = {}
        try:
            self._settings = settings.read(config)
            check_options(self._settings.options)
        except KernelsumError as error:
            raise pytest.UsageError(f"kernelsum: {printable(str(error))}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(Packages.from_parent(collector, name=_NAME, nodeid=_NAME, gate=self))
        return report

    def find(self) -> Iterator[tuple[str, Key]]:
        """Each package's test name and key. Names hold no version or machine path, so they stay the same."""
        for target in classify.resolve(self._settings.targets, self._settings.options):
            with closing(target):
                place = _from_root(target.label, self._config.rootpath)
                for source in target.sources:
                    installed = isinstance(target, Environment) and source.listing.name
                    name = f"dist:{installed}" if installed else f"{place}/{source.path}".removeprefix("./")
                    yield place if os.path.isfile(target.label) else name, (target.label, source.path)
                if not target.sources:
                    yield place, (target.label, ".")

    def _verify(self) -> dict[Key, tuple[Report, PackageVerdict]] | KernelsumError:
        try:
            report = run(self._settings.targets, self._settings.options)
            return {(each.target, each.manifest): (report, each) for each in verdicts(report)}
        except KernelsumError as error:
            return error

    def check(self, key: Key, collected: set[Key], item: pytest.Item) -> None:
        self._reports = self._reports or self._verify()
        if isinstance(self._reports, KernelsumError):
            pytest.fail(f"kernelsum: {printable(str(self._reports))}", pytrace=False)
        if self._reports.keys() != collected:
            pytest.fail("kernelsum: the manifests changed between collection and this test", pytrace=False)
        report, verdict = self._reports[key]
        text = plain(TextReport(verbose=self._config.get_verbosity() > 1).package(report, verdict)).rstrip()
        if verdict.status == "failed":
            pytest.fail(f"not intact: {text}", pytrace=False)
        item.add_report_section("call", _NAME, text)


def _from_root(location: str, root: Path) -> str:
    path = Path(os.path.abspath(location))
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


class Packages(pytest.Collector):
    def __init__(self, *, gate: Gate, **node: Any) -> None:
        super().__init__(**node)
        self.gate = gate
        self.keys: set[Key] = set()

    def collect(self) -> Iterator[pytest.Item]:
        try:
            found = list(self.gate.find())
        except KernelsumError as error:
            raise self.CollectError(f"kernelsum: {printable(str(error))}") from None
        self.keys = {key for _, key in found}
        for name, key in found:
            yield PackageItem.from_parent(self, name=printable(name), key=key, group=self)


class PackageItem(pytest.Item):
    def __init__(self, *, key: Key, group: Packages, **node: Any) -> None:
        super().__init__(**node)
        self._key, self._group = key, group
        self.add_marker(_NAME)

    def runtest(self) -> None:
        self._group.gate.check(self._key, self._group.keys, self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"kernelsum: {self.name}"
