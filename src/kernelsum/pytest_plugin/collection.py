"""Add one test for each package to a pytest session.

Collection only finds the packages. The first test that runs verifies them all, on all cores, and every
test then looks up its own verdict. Under pytest-xdist, the first worker that needs the report makes it,
and the other workers read it from a shared folder.
"""

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from kernelsum.core.report import NO_MANIFEST, PackageVerdict, Report, package_verdicts
from kernelsum.errors import KernelsumError
from kernelsum.pytest_plugin.settings import read_settings
from kernelsum.reports.text import TextReport
from kernelsum.reports.wording import plain_text, printable
from kernelsum.system import files
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.verification import pipeline

# The name of the collector, of the marker, and of the section in a test's report.
_NAME = "kernelsum"
# The key under which an xdist worker is told of the shared folder.
_SHARED_FOLDER_KEY = "kernelsum_folder"


class PackageKey(NamedTuple):
    """What identifies a package: the labels of its target and of its outermost manifest."""

    target: str
    manifest: str


class _VerifiedPackages(NamedTuple):
    """The text report of the session's one run, and each package's verdict in it."""

    text_report: TextReport
    verdicts: dict[PackageKey, PackageVerdict]


class VerificationPlugin:
    """The plugin that finds the packages, verifies them, and gives each test its result."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # This is no cached property, because pytest 8 reads every attribute of a plugin that it registers.
        self._get_verdicts_once = cache(self._get_verdicts)
        try:
            self._settings = read_settings(config)
        except KernelsumError as error:
            raise pytest.UsageError(_error_message(str(error))) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Add the collector of packages to whatever the session has collected."""
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(Packages.from_parent(collector, name=_NAME, nodeid=_NAME, plugin=self))
        return report

    def find_packages(self) -> Iterator[tuple[str, PackageKey]]:
        """Yield the test name and the key of each package. A target without a manifest gets a test too."""
        for target in pipeline.find_targets(self._settings):
            target_name = _relative_to_rootdir(target.label, self._config.rootpath)
            is_single_file = target.tree.container is not None or os.path.isfile(target.label)
            for placed in target.outermost:
                key = PackageKey(target.label, placed.label)
                if is_single_file:
                    yield target_name, key
                else:
                    yield _name_in_folder(target, target_name, placed), key
            if not target.outermost:
                yield target_name, PackageKey(target.label, NO_MANIFEST)

    def check_package(self, key: PackageKey, collected: frozenset[PackageKey], test: pytest.Item) -> None:
        """Fail a test if its package failed, or if the run could not be made."""
        outcome = self._get_verdicts_once(collected)
        if isinstance(outcome, str):
            pytest.fail(_error_message(outcome), pytrace=False)
        verdict = outcome.verdicts[key]
        text = plain_text(outcome.text_report.package(verdict)).rstrip()
        if verdict.status == "failed":
            pytest.fail(f"not intact: {text}", pytrace=False)
        test.add_report_section("call", _NAME, text)

    def _get_verdicts(self, collected: frozenset[PackageKey]) -> _VerifiedPackages | str:
        """Return the verdicts on the collected packages, or the reason why there are none."""
        outcome = _compute_once_for_all_workers(self._config, self._verify)
        if isinstance(outcome, str):
            return outcome
        verdicts = {
            PackageKey(verdict.target, verdict.manifest): verdict for verdict in package_verdicts(outcome)
        }
        # A package that appeared after collection has no test, so its failure would go unseen.
        if verdicts.keys() != collected:
            return "the manifests changed since they were collected"
        text_report = TextReport(outcome, verbose=self._config.get_verbosity() > 1)
        return _VerifiedPackages(text_report, verdicts)

    def _verify(self) -> Report | str:
        """Verify every target. An error is returned as its message, so that it can be cached and shared."""
        try:
            run = pipeline.run(self._settings)
        except KernelsumError as error:
            return str(error)
        if run.failures:
            return str(run.failures[0])
        return run.report


class Packages(pytest.Collector):
    """The node of the session under which the packages' tests lie."""

    def __init__(self, *, plugin: VerificationPlugin, **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self.plugin = plugin
        self.collected: frozenset[PackageKey] = frozenset()

    def collect(self) -> Iterator[pytest.Item]:
        try:
            packages = list(self.plugin.find_packages())
        except KernelsumError as error:
            raise self.CollectError(_error_message(str(error))) from None
        self.collected = frozenset(key for _, key in packages)
        for name, key in packages:
            yield PackageItem.from_parent(self, name=printable(name), key=key, collector=self)


class PackageItem(pytest.Item):
    """The test of one package."""

    def __init__(self, *, key: PackageKey, collector: Packages, **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self._key = key
        self._collector = collector
        self.add_marker(_NAME)

    def runtest(self) -> None:
        self._collector.plugin.check_package(self._key, self._collector.collected, self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"kernelsum: {self.name}"


class SharedFolderPlugin:
    """The plugin that gives xdist's workers a private folder, which lasts as long as the session."""

    def __init__(self) -> None:
        self._folder: str | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell a worker on this machine where the folder is."""
        if self._folder is None:
            self._folder = tempfile.mkdtemp(prefix="kernelsum-")
        # A worker on another machine must not read a pickle from a folder that anyone there could make.
        is_local = node.gateway.spec.popen
        if is_local:
            node.workerinput[_SHARED_FOLDER_KEY] = self._folder

    def pytest_unconfigure(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _compute_once_for_all_workers[Result](config: pytest.Config, compute: Callable[[], Result]) -> Result:
    """Return the result of `compute`. Of the workers that share a folder, only the first one calls it."""
    worker_input = getattr(config, "workerinput", {})
    folder = worker_input.get(_SHARED_FOLDER_KEY)
    if folder is None:
        return compute()
    location = os.path.join(folder, "result")
    with files.lock_folder(folder):
        if not os.path.exists(location):
            files.replace_files({location: pickle.dumps(compute())})
    with open(location, "rb") as file:
        result: Result = pickle.load(file)
    return result


def _name_in_folder(target: Target, target_name: str, placed: PlacedManifest) -> str:
    """Name the test of a package in a folder or an environment.

    The name holds no version and no path of this machine, so that it stays the same from run to run.
    """
    distribution = placed.manifest.provenance.name
    if target.runtime and distribution:
        return f"dist:{distribution}"
    manifest_name = placed.label if placed.path else os.path.basename(placed.label)
    return f"{target_name}/{manifest_name}".removeprefix("./")


def _relative_to_rootdir(location: str, rootdir: Path) -> str:
    """Return a location relative to pytest's rootdir, or as an absolute path if it lies outside."""
    path = Path(os.path.abspath(location))
    if path.is_relative_to(rootdir):
        path = path.relative_to(rootdir)
    return path.as_posix()


def _error_message(reason: str) -> str:
    return f"kernelsum: {printable(reason)}"
