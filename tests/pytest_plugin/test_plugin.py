from xml.etree import ElementTree

import pytest

from tests.builders import install, kernel_variant, listed_folder, put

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
