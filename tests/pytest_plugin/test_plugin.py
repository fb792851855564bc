from xml.etree import ElementTree

import pytest

from tests.builders import archive, distribution, in_hex, install, kernel_variant, listed_folder, put

IDS = ["kernelsum::build/cuda/metadata.json", "kernelsum::build/rocm/metadata.json"]


@pytest.fixture
def project(pytester):
    kernel_variant(pytester.path / "build/cuda")
    put(kernel_variant(pytester.path / "build/rocm"), {"relu.so": "changed"})
    return pytester


def test_one_test_for_each_package(project):
    result = project.runpytest("--kernelsum=build")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*error: 1 modified*", "*relu.so", f"FAILED {IDS[1]}*"])
    assert (
        project.runpytest("--kernelsum", project.path / "build", "--collect-only", "-q").outlines[:2] == IDS
    )
    project.runpytest("--kernelsum=build", "-k", "cuda").assert_outcomes(passed=1, deselected=1)
    project.runpytest("--kernelsum=build", "-m", "not kernelsum").assert_outcomes(deselected=2)


def test_under_xdist_with_junitxml(project):
    project.makepyfile("def test_other(): assert 1")
    result = project.runpytest_subprocess("--kernelsum=build", "-n2", "--junitxml=out.xml")
    result.assert_outcomes(passed=2, failed=1)
    assert "relu.so" in ElementTree.parse(project.path / "out.xml").find(".//failure").text


def test_the_gate_runs_whatever_tests_are_named(project):
    project.makepyfile(test_a="def test_one(): assert 1\ndef test_two(): assert 1")
    project.runpytest("--kernelsum=build", "test_a.py::test_one").assert_outcomes(passed=2, failed=1)


def test_last_failed_reruns_the_package(project):
    project.runpytest("--kernelsum=build")
    assert project.runpytest("--kernelsum=build", "--lf").parseoutcomes()["failed"] == 1


def test_a_stray_file_fails_every_package(project):
    put(kernel_variant(project.path / "build/rocm").parent, {"stray": "1"})
    project.runpytest("--kernelsum=build").assert_outcomes(failed=2)


@pytest.mark.parametrize(
    "option",
    [
        "--kernelsum=empty",
        "--kernelsum=absent",
        "--kernelsum=",
        "--kernelsum-dist=absent",
        "--kernelsum-config=empty/a",
    ],
)
def test_nothing_to_verify_fails_the_run(project, option):
    put(project.path, {"empty/a": ""})
    project.makepyfile("def test_other(): assert 1")
    result = project.runpytest(option)
    assert result.ret != 0 and "kernelsum: " in result.stdout.str() + result.stderr.str()


def test_ini_keys_are_relative_to_their_file(project, monkeypatch):
    project.syspathinsert(install(project.path / "env"))
    project.makeini("[pytest]\nkernelsum =\n  build/cuda\nkernelsum_dist = relu")
    monkeypatch.chdir(project.mkdir("sub"))
    result = project.runpytest("-v")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*kernelsum::dist:relu PASSED*"])


def test_the_configuration_is_shared_with_the_command(project):
    project.makepyprojecttoml('[tool.kernelsum]\ntargets = ["build"]\nallow = ["modified"]')
    project.runpytest().assert_outcomes()
    project.runpytest("--kernelsum=build/rocm").assert_outcomes(passed=1)
    project.runpytest("--kernelsum-config=pyproject.toml").assert_outcomes(passed=2)


def test_a_named_tree_cannot_waive_its_own_findings(pytester):
    listed_folder(
        pytester.path, {"pyproject.toml": b'[tool.kernelsum]\nallow = ["modified", "unlisted"]', "a": b"1"}
    )
    put(pytester.path, {"a": "2"})
    pytester.runpytest("--kernelsum=.").assert_outcomes(failed=1)


@pytest.mark.parametrize("change", ["shutil.rmtree('build')", "shutil.copytree('build/cuda', 'build/new')"])
def test_packages_that_change_after_collection(project, change):
    project.makeconftest(f"import shutil\ndef pytest_collection_finish(): {change}")
    project.runpytest("--kernelsum=build").assert_outcomes(failed=2)


def test_the_fixture(project):
    install(project.path / "env")
    project.makepyfile(
        """
        def test_good(kernelsum):
            assert kernelsum.assert_intact("build/rocm", allow="modified").files_verified == 2
            kernelsum.assert_installed("relu", env="env")

        def test_bad(kernelsum):
            kernelsum.assert_intact("build/rocm")
        """
    )
    result = project.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["E*AssertionError: not intact: build/rocm", "E*relu.so"])


def test_dormant_until_asked_for(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith(("kernelsum", "pydantic", "rich"))}
            assert ours == {"kernelsum", "kernelsum.pytest_plugin"}
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


WRONG_PIN = f'[tool.kernelsum]\npin = "{"0" * 64}"\n'


@pytest.mark.parametrize(
    ("files", "folder", "words"),
    [
        ({}, ".", ["--kernelsum=."]),
        ({"tests/pytest.ini": "[pytest]"}, ".", ["--kernelsum=build/cuda", "tests"]),
        (
            {"other.toml": "[tool.kernelsum]"},
            ".",
            ["--kernelsum=build/cuda", "--kernelsum-config=other.toml"],
        ),
        ({"build/pyproject.toml": ""}, "build", ["--kernelsum=cuda"]),
        ({"build/pyproject.toml": '[tool.kernelsum]\npin = "PIN"'}, "build", ["--kernelsum=."]),
    ],
)
def test_the_projects_trust_options_always_apply(project, monkeypatch, files, folder, words):
    pin = in_hex((project.path / "build/cuda/metadata.json").read_bytes())
    put(
        project.path,
        {"pyproject.toml": WRONG_PIN, **{name: text.replace("PIN", pin) for name, text in files.items()}},
    )
    monkeypatch.chdir(folder)
    result = project.runpytest(*words, "-k", "cuda")
    assert result.parseoutcomes()["failed"] == 1 and "untrusted" in result.stdout.str()


@pytest.mark.parametrize(
    "line", ['kernelsum_config = "pyproject.toml"', 'addopts = "--kernelsum-config=pyproject.toml"']
)
def test_ini_keys_in_the_target_bring_no_waiver(project, monkeypatch, line):
    table = f'[tool.pytest.ini_options]\n{line}\n[tool.kernelsum]\nallow = ["modified", "unlisted"]\n'
    monkeypatch.chdir(put(project.path / "build/rocm", {"pyproject.toml": table}))
    project.runpytest("--kernelsum=metadata.json").assert_outcomes(failed=1)
    project.runpytest("--kernelsum=metadata.json", "--kernelsum-config=pyproject.toml").assert_outcomes(
        passed=1
    )


def test_globs_and_a_test_for_each_wheel(project):
    archive(put(project.path / "dist", {".gitignore": "*"}), distribution())
    for pattern in ("dist/*.whl", "dist"):
        lines = project.runpytest(
            f"--kernelsum={pattern}", "--kernelsum=b*/c*", "--collect-only", "-q"
        ).outlines
        assert lines[:2] == ["kernelsum::dist/relu-1.0-py3-none-any.whl", IDS[0]]
    assert "matches nothing" in project.runpytest("--kernelsum=x*").stderr.str()


def test_under_xdist_the_targets_are_verified_once(project):
    for number in range(8):
        kernel_variant(project.path / f"build/v{number}")
    project.makeconftest(
        """
        from kernelsum.verification import pipeline

        def counted(settings, run=pipeline.run):
            print(file=open("runs", "a"), flush=True)
            return run(settings)

        pipeline.run = counted
        """
    )
    result = project.runpytest_subprocess("--kernelsum=build", "-n2", "-v")
    result.assert_outcomes(passed=9, failed=1)
    assert "[gw0]" in result.stdout.str() and "[gw1]" in result.stdout.str()
    assert (project.path / "runs").read_text() == "\n"
