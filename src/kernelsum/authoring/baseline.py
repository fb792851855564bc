"""Baselines for the authoring commands: `create --output` saves one, and `diff` compares two."""

import glob

from kernelsum.authoring.writing import Written
from kernelsum.core import digests, paths
from kernelsum.core.manifest import Baseline, Format
from kernelsum.core.report import Report
from kernelsum.errors import IntegrityError, UsageError
from kernelsum.formats import record
from kernelsum.formats.baseline import ALGORITHM
from kernelsum.formats.text import encode_text
from kernelsum.settings import Settings
from kernelsum.system.threads import Progress
from kernelsum.verification import pipeline


def create_baseline(
    folder: str, output: str, format_name: Format | None, algorithm: str | None, progress: Progress | None
) -> Written:
    """Check an environment against its records, and write its baseline to the output file.

    Raise IntegrityError if the check finds any error but a row without a digest.
    """
    if format_name not in (None, "checksums"):
        raise UsageError("a baseline is a checksums file; leave out --as")
    if algorithm and digests.normalise_algorithm(algorithm) != ALGORITHM:
        raise UsageError(f"a baseline holds {ALGORITHM} digests; leave out --algorithm")
    settings = Settings(env=folder, save_baseline=output, progress=progress)
    run = pipeline.run(settings._replace(allow=_waivers_for_rows_without_digest(settings)))
    saved = run.baseline
    if saved is None:
        raise _damaged(folder, run.report)
    return Written(
        location=output,
        data=saved.data,
        is_new=True,
        files=saved.files,
        added=(),
        removed=(),
        changed=(),
        stale_signatures=saved.stale_signatures,
        unrecorded=saved.unrecorded,
        pin=saved.pin,
    )


def _waivers_for_rows_without_digest(settings: Settings) -> tuple[str, ...]:
    """Return a waiver for each file that a record lists and gives no digest, so that it is taken as it is."""
    waivers = []
    for target in pipeline.find_targets(settings):
        for placed in target.outermost:
            rows = [entry.path for entry in placed.files if entry.algorithm is None]
            waivers += [f"unverified:{glob.escape(row)}" for row in rows if not record.needs_no_digest(row)]
    return tuple(waivers)


def _damaged(folder: str, report: Report) -> IntegrityError:
    """Return the error that names the first fault of an environment."""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    first = errors[0]
    fault = first.message if first.path == "." else f"{first.path} {first.message}"
    if len(errors) > 1:
        fault += f" (and {len(errors) - 1:,} more)"
    return IntegrityError(
        f"no baseline was written, because {folder} fails its check: {fault}. `kernelsum verify` shows "
        "all that is wrong, and can save a baseline with what you accept",
        errors,
    )


def comparable_files(baseline: Baseline) -> dict[str, dict[str, bytes]]:
    """Return what a baseline says of each path, in the form in which `diff` compares digests.

    A link's text and an execute bit count as digests of their own. Caches are left out unless they were
    waived, since two honest ones differ in the time that they record.
    """
    files = {}
    for path, digest in baseline.digests.items():
        if paths.match_cache(path) is None or path in baseline.waived_caches:
            mode = b"executable" if path in baseline.executables else b"plain"
            files[path] = {ALGORITHM: digest, "mode": mode, "link": b""}
    for path, link_text in baseline.links.items():
        text = encode_text(link_text)
        files.setdefault(path, {ALGORITHM: digests.compute(ALGORITHM, text)})["link"] = text
    # The digest of nothing keeps `diff` from taking one of these for another that has moved.
    no_content = digests.compute(ALGORITHM, b"")
    for path in baseline.empty_folders:
        files[f"{path}/"] = {ALGORITHM: no_content}
    for path in baseline.special_files:
        files[path] = {ALGORITHM: no_content, "mode": b"special"}
    return files
