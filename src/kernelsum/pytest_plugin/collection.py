"""Under pytest-xdist, the first worker that needs the report makes it, and the others read it."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pytest

from kernelsum.core.report import NO_MANIFEST, PackageVerdict, Report, package_verdicts
from kernelsum.errors import KernelsumError
from kernelsum.pytest_plugin import settings
from kernelsum.reports.text import TextReport
from kernelsum.reports.wording import plain, printable
from kernelsum.system import files
from kernelsum.verification import pipeline

_KEY = "kernelsum_folder"

_Result = TypeVar("_Result")


class Controller:
    """Gives the workers a private folder, which lasts as long as this one run."""

    def __init__(self) -> None:
        self._folder: str | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._folder = self._folder or tempfile.mkdtemp(prefix="kernelsum-")
        # A worker on another machine must not read a pickle from a folder that anyone there could make.
        if node.gateway.spec.popen:
            node.workerinput[_KEY] = self._folder

    def pytest_unconfigure(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def once(config: pytest.Config, make: Callable[[], _Result]) -> _Result:
    folder = getattr(config, "workerinput", {}).get(_KEY)
    if folder is None:
        return make()
    location = os.path.join(folder, "result")
    with files.lock_folder(folder):
        if not os.path.exists(location):
            files.replace_files({location: pickle.dumps(make())})
    with open(location, "rb") as file:
        result: _Result = pickle.load(file)
    return result


# One test for each package.


_NAME = "kernelsum"

# A package's target and outermost manifest.
Key = tuple[str, str]


class Gate:
    """Collection only finds the packages. The first test that runs verifies them all, on all cores."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # Not a cached property: pytest 8 reads every attribute of a plugin when it is registered.
        self._outcome = cache(self._judge)
        try:
            self._settings = settings.read(config)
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
        for target in pipeline.targets(self._settings):
            place = _from_root(target.label, self._config.rootpath)
            is_file = target.tree.container is not None or os.path.isfile(target.label)
            for placed in target.outermost:
                installed = target.runtime and placed.manifest.provenance.name
                inner = placed.label if placed.path else os.path.basename(placed.label)
                name = f"dist:{installed}" if installed else f"{place}/{inner}".removeprefix("./")
                yield place if is_file else name, (target.label, placed.label)
            if not target.outermost:
                yield place, (target.label, NO_MANIFEST)

    def _verify(self) -> Report | str:
        try:
            run = pipeline.run(self._settings)
        except KernelsumError as error:
            return str(error)
        return str(run.failures[0]) if run.failures else run.report

    def _judge(self, collected: frozenset[Key]) -> tuple[Report, dict[Key, PackageVerdict]] | str:
        report = once(self._config, self._verify)
        if isinstance(report, str):
            return report
        found = {(verdict.target, verdict.manifest): verdict for verdict in package_verdicts(report)}
        return (
            (report, found)
            if found.keys() == collected
            else "the manifests changed since they were collected"
        )

    def check(self, key: Key, collected: frozenset[Key], item: pytest.Item) -> None:
        outcome = self._outcome(collected)
        if isinstance(outcome, str):
            pytest.fail(f"kernelsum: {printable(outcome)}", pytrace=False)
        report, found = outcome
        text = plain(
            TextReport(verbose=self._config.get_verbosity() > 1).package(report, found[key])
        ).rstrip()
        if found[key].status == "failed":
            pytest.fail(f"not intact: {text}", pytrace=False)
        item.add_report_section("call", _NAME, text)


def _from_root(location: str, root: Path) -> str:
    path = Path(os.path.abspath(location))
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


class Packages(pytest.Collector):
    def __init__(self, *, gate: Gate, **node: Any) -> None:
        super().__init__(**node)
        self.gate = gate
        self.keys: frozenset[Key] = frozenset()

    def collect(self) -> Iterator[pytest.Item]:
        try:
            found = list(self.gate.find())
        except KernelsumError as error:
            raise self.CollectError(f"kernelsum: {printable(str(error))}") from None
        self.keys = frozenset(key for _, key in found)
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
