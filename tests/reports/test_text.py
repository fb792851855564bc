import subprocess
import sys
from dataclasses import replace

import pytest

import kernelsum
from kernelsum import reports
from kernelsum.core.report import Repair, package_verdicts
from kernelsum.reports.text import TextReport
from kernelsum.reports.wording import format_size, plain_text, wrapped
from tests.builders import FIXTURES, PROJECT
from tests.reports.made import found, manifest, report, text

SITE = [manifest(f"p{number}/RECORD") for number in range(300)]
WHEELS = [manifest("RECORD", f"w{number}.whl", by=f"pin {number}") for number in range(300)]
FOLDER = "cubins/801e770219613fbf088bc074c414732b26cc550d/sm_100a/"


def test_a_pass_folds_unless_verbose():
    assert text(report(SITE)).splitlines()[:-1] == [
        "t",
        "  intact  300 packages, 600 files, not authenticated",
        "",
    ]
    assert text(report(SITE), verbose=True).count("intact") == 300
    assert text(report(SITE[:15])).count("intact") == 15


def test_targets_fold_and_say_what_authenticates_them():
    assert text(report([*WHEELS, *SITE[:2]]), 140).splitlines()[:-2] == [
        "intact  302 packages in 301 targets, 604 files, "
        "2 not authenticated, 300 authenticated by pin 0 or by pin 1 or in 298 other ways"
    ]


@pytest.mark.parametrize("manifests", [SITE, WHEELS])
def test_a_failure_stands_alone_among_the_intact(manifests):
    bad = manifests[7]
    out = text(report(manifests, [found("missing", "k.so", bad.path, target=bad.target)]))
    assert out.count("  FAILED  ") == out.count("intact") == 1 and "intact  299 packages" in out
    assert bad.path in out and len(out.splitlines()) < 15


def test_packages_that_a_stray_file_fails_fold_too():
    out = text(report(SITE, [found("unlisted", "stray")]))
    assert (
        "300 packages with no fault of their own" in out
        and "belongs to no package" in out
        and "intact" not in out
    )


def test_a_pass_with_findings_everywhere_fits_on_a_screen():
    warnings = [found("nonstandard", "RECORD", "RECORD", target=each.target) for each in WHEELS]
    waived = [found("missing", f"{each.path}.so", each.path, severity="waived") for each in SITE]
    for made, says in [
        (report(WHEELS, warnings), "298 warnings in 298 more targets"),
        (report(SITE, waived), "waived  300 packages"),
    ]:
        assert says in text(made) and len(text(made).splitlines()) <= 24


def test_nested_manifests_have_no_status_and_fold():
    nested = [manifest(f"n{number}", by="key k", listed_by="RECORD") for number in range(40)]
    made = report([manifest("RECORD", by="key k"), *nested], [found("missing", "a", "n3")])
    assert "with 40 nested manifests, 80 files, authenticated" in text(made)
    out = text(made, verbose=True)
    assert out.count("  FAILED  ") == 1 and out.count("through RECORD") == 40 and "intact" not in out


def test_a_long_folder_is_printed_once_for_its_group():
    sums = f"{FOLDER}checksums.txt"
    out = text(report([manifest("m")], [found("missing", f"{FOLDER}k{n}.so", sums) for n in range(4)]), 40)
    assert out.count(FOLDER) == 1 and "\n    k3.so\n" in out and "checksums.txt in that folder" in out
    assert "    a/x\n" in text(report([], [found("missing", "a/x"), found("missing", "a/y")]))


def test_a_finding_on_the_whole_target_is_its_own_clause():
    out = text(report([], [found("unused", ".", message="the pin matched nothing")] * 2))
    assert out.count("    the pin matched nothing\n") == 2 and "each" not in out and " .\n" not in out


def test_warnings_show_their_remedies():
    warnings = [found("uncovered", f"f{n}", remedy=f"Run `mend {n // 2}`.") for n in range(10)]
    made = report(SITE[:1], [*warnings, found("missing", "a", remedy="Reinstall it.")])
    assert text(made).count("Run `mend 0`.") == 1 and "2 more suggestions" in text(made)
    assert "mend 4" in text(made, verbose=True) and "Reinstall" not in text(made)


def test_repairs_come_last_and_can_be_pasted():
    command = "pip install --force-reinstall " + " ".join(f"'package {n}'" for n in range(20))
    steps = (Repair("Reinstall them all. " * 6, (command, "echo \x1b")), *[Repair("Look.", ())] * 10)
    made = report(SITE[:1], [found("missing", "a")], repairs=steps)
    lines = text(made).partition("To repair\n")[2].splitlines()
    assert lines[2:4] == [f"    {command}", "    echo \\x1b"] and max(map(len, lines[:2])) <= 80
    assert "3 more steps" in lines[-3] and lines[-1].startswith("FAILED: ")
    assert text(made, verbose=True).count("Look.") == 10


def test_one_package_has_its_own_and_shared_findings_and_each_remedy_once():
    made = report(
        SITE[:2],
        [
            found("missing", "own", "p0/RECORD", remedy="Reinstall it."),
            found("modified", "also", "p0/RECORD", remedy="Reinstall it."),
            found("missing", "foreign", "p1/RECORD", remedy="Not this."),
            found("unlisted", "stray", "absent/RECORD", remedy="Delete it."),
            found("unlisted", "known", severity="waived", remedy="Not this."),
        ],
    )
    out = plain_text(TextReport(made).package(package_verdicts(made)[0]))
    assert "own" in out and "stray" in out and "foreign" not in out
    assert out.endswith("To repair\n  Reinstall it.\n  Delete it.\n\n")


def test_wrapping_keeps_names_and_commands_whole():
    lines = plain_text(wrapped("see a-long-hyphenated-name or run `git lfs pull` now", 2, 12))
    assert lines == "  see\n  a-long-hyphenated-name\n  or run\n  `git lfs pull`\n  now\n"


def test_the_summary_counts_bytecode():
    made = replace(report(SITE[:1]), bytecode_checked=2, bytecode_skipped=1)
    assert text(made).endswith("2 bytecode files checked, 1 bytecode file skipped\n")


def test_sizes():
    assert [format_size(n) for n in (1, 1500, 999_990, 2e12)] == ["1 byte", "1.5 kB", "1.0 MB", "2.0 TB"]


@pytest.mark.parametrize("name", ["text", "json", "junit", "sarif", "github", "markdown"])
def test_a_stored_report_without_packages_renders(name):
    stored = kernelsum.Report.model_validate_json((PROJECT / "tests/data/stored/report.json").read_bytes())
    assert "debug_hook.py" in reports.render(name, stored)


def test_a_pass_loads_no_other_format():
    script = "import sys; from kernelsum.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "verify", FIXTURES / "cubins"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {f"kernelsum.reports.{name}" for name in ("json", "junit", "ci", "markdown")} & {*loaded}


def test_a_stray_file_fails_the_environment_and_blames_no_package():
    for packages in (SITE[:2], SITE):
        assert text(report(packages, [found("unlisted", "stray.py")]), 100).splitlines()[1:3] == [
            "  FAILED  the environment, for a finding that belongs to no package",
            f"          {len(packages)} packages with no fault of their own, "
            f"{2 * len(packages)} files, not authenticated",
        ]


def test_a_pass_counts_what_was_waived_and_a_failure_lists_it():
    waived = [found("missing", f"gone{number}.so", "p0/RECORD", severity="waived") for number in range(2)]
    out = text(report(SITE[:1], waived))
    assert "waived: 2 missing (--verbose lists all)" in out and "gone" not in out
    assert "gone1.so" in text(report(SITE[:1], waived), verbose=True)
    assert "gone1.so" in text(report(SITE[:1], [*waived, found("modified", "k.so", "p0/RECORD")]))


@pytest.mark.parametrize("packages", [3, 300])
def test_one_signer_is_named_once(packages):
    signed = [manifest(f"p{number}/RECORD", by="key release.pub") for number in range(packages)]
    out = text(report([*signed, manifest("other/RECORD")]))
    assert out.count("release.pub") == 1 and "Authenticated by key release.pub" in out
    assert "not authenticated" in out


def test_code_comes_first_among_many_unlisted_files():
    names = [f"a{number}.log" for number in range(20)] + ["x/libk.so.12", "y.pth", "z.py"]
    out = text(report(SITE[:1], [found("unlisted", name) for name in names]))
    assert out.split("each is wrong")[1].split()[:3] == names[-3:]


def test_a_report_says_which_version_wrote_it():
    made = kernelsum.verify(FIXTURES / "damaged")
    assert f'"kernelsum_version": "{kernelsum.__version__}"' in reports.render("json", made)
    assert isinstance(made.findings[0], kernelsum.Finding)
