"""Which locked packages an environment must hold, given what it records of its Python and platform."""

import pytest

import kernelsum
from kernelsum.locks.markers import surely_holds
from tests import archives
from tests.builders import INFO, archive, distribution, found, in_hex, put, record_text, under

KNOWN = {
    "sys_platform": ["linux", "darwin"],
    "python_version": ["3.12"],
    "dependency_groups": [frozenset("a")],
}


@pytest.mark.parametrize(
    ("marker", "holds"),
    [
        ("", True),
        ("sys_platform != 'win32'", True),
        ("sys_platform == 'linux'", False),
        ("'3.8' < python_version", True),
        ("platform_release != '1' or python_version>='3.12'", True),
        ("platform_release != '1' and python_version >= '3.12'", False),
        ("os_name == 'posix' or os_name != 'posix'", False),
        ("(python_version < '3' or 'A' in dependency_groups) and sys_platform not in 'win32 cygwin'", True),
        ("'b' in dependency_groups", False),
        ("'b' not in extras", False),
        ("dependency_groups == 'a'", False),
        ("os_name == 'a or python_version > \"3\"'", False),
        ("nonsense", False),
        ("(" * 5000, False),
    ],
    ids=range(14),
)
def test_a_marker_holds_only_for_every_possible_value(marker, holds):
    assert surely_holds(marker, KNOWN) == holds


def is_required(folder, marker, tag, configuration="", site="lib/python3.9/site-packages"):
    files = distribution()
    del files[f"{INFO}/RECORD"]
    files[f"{INFO}/WHEEL"] = f"Tag: {tag}\n".encode()
    files[f"{INFO}/RECORD"] = record_text(files).encode()
    put(folder / "env" / site, files)
    (folder / "wheels").mkdir()
    digest = in_hex(archive(folder / "wheels", files).read_bytes())
    lock = f"relu==1.0 --hash=sha256:{digest}\nabsent==2 ; {marker}\n"
    put(folder, {"lock": lock, "env/pyvenv.cfg": f"home = /usr/bin\n{configuration}"})
    errors = found(kernelsum.verify(env=folder / "env", lock=folder / "lock", wheels=folder / "wheels"))
    assert errors in ([], ["missing absent-2.dist-info"])
    return bool(errors)


@pytest.mark.parametrize(
    ("marker", "tag", "expected"),
    [
        ("python_version == '3.9'", "py3-none-any", True),
        ("python_full_version < '3.10'", "py3-none-any", True),
        ("python_full_version != '3.9.2'", "py3-none-any", False),
        ("sys_platform != 'win32'", "py3-none-any", True),
        ("sys_platform == 'linux'", "py3-none-any", False),
        ("sys_platform == 'linux'", "cp39-cp39-macosx_14_0_arm64", False),
        ("platform_system == 'Darwin' and platform_machine == 'arm64'", "cp39-cp39-macosx_14_0_arm64", True),
        ("platform_machine == 'aarch64'", "py3-none-manylinux2014_aarch64", True),
        ("platform_machine == 'x86_64'", "py3-none-manylinux_2_28_aarch64", False),
        ("platform_machine == 'x86_64'", "py3-none-manylinux1_x86_64", True),
        ("implementation_name == 'cpython'", "cp39-abi3-linux_x86_64", True),
        ("implementation_name == 'cpython'", "py3-none-any", False),
    ],
)
def test_the_layout_and_the_tags_decide_and_never_this_machine(tmp_path, marker, tag, expected):
    assert is_required(tmp_path, marker, tag) == expected


def test_a_windows_environment(tmp_path):
    marker = "os_name == 'nt' and platform_machine == 'AMD64' and python_full_version == '3.9.2'"
    assert is_required(tmp_path, marker, "cp39-cp39-win_amd64", "version = 3.9.2", "Lib/site-packages")


@pytest.mark.parametrize(
    ("architecture", "errors"), [("arm64", ["missing absent-2.dist-info"]), ("amd64", [])]
)
def test_an_image_names_its_platform(tmp_path, architecture, errors):
    files = distribution()
    (tmp_path / "wheels").mkdir()
    digest = in_hex(archive(tmp_path / "wheels", files).read_bytes())
    marker = "sys_platform == 'linux' and platform_machine == 'aarch64'"
    put(tmp_path, {"lock": f"relu==1.0 --hash=sha256:{digest}\nabsent==2 ; {marker}\n"})
    layer = under("usr/local/lib/python3.9/site-packages", files)
    image = put(tmp_path / "image", archives.image([layer], architecture=architecture))
    assert found(kernelsum.verify(image=image, lock=tmp_path / "lock", wheels=tmp_path / "wheels")) == errors
