"""Following the printed commands leads to a pass."""

import os
import re
import subprocess
import sys

import pytest

import kernelsum
from tests.builders import INFO, PAYLOAD, archive, compiled, distribution, found, put, under
from tests.real.test_environments import make
from tests.real.tools import clean_environment, conda_forge, run, uv

MEMBERS = under("relu", PAYLOAD) | {f"{INFO}/entry_points.txt": b"[console_scripts]\nrelu = relu:main\n"}
HOSTILE = ["$(touch pwned) `touch pwned`'.py", "-rf", "new\nline; touch pwned", "*"]


def printed_commands(cli, *words):
    status, out, _ = cli("verify", *words, "--verbose")
    assert status == 1
    return re.findall(r"^    (\S.*)$", out.partition("To repair\n")[2], re.M)


def follow(commands, cwd, **variables):
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    for command in commands:
        subprocess.run(
            ["bash", "-c", command], check=True, cwd=cwd, env=clean_environment(PATH=path, **variables)
        )


def overwrite(path):
    """In place, so that every hard link to it is damaged too."""
    with open(path, "r+b") as file:
        file.write(b"damage")


@pytest.fixture(params=["pip", "uv"])
def installed(request, tmp_path):
    """An environment whose packages came by name from a local index, and the variables that say so."""
    env, python = tmp_path / "my env", tmp_path / "my env/bin/python"
    wheels = put(tmp_path / "wheels", {"README": ""})
    archive(wheels, distribution(MEMBERS))
    archive(wheels, distribution(name="gelu"), "gelu-1.0-py3-none-any.whl")
    put(tmp_path, {"uv.toml": f"no-index = true\nfind-links = [{str(wheels)!r}]\nlink-mode = 'hardlink'\n"})
    variables = {
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": wheels,
        "UV_CACHE_DIR": tmp_path / "cache",
        "UV_CONFIG_FILE": tmp_path / "uv.toml",
    }
    run(sys.executable, "-m", "venv", "--without-pip", env)
    if request.param == "pip":
        run(sys.executable, "-m", "pip", "--python", python, "install", "relu", "gelu", **variables)
    else:
        uv("pip", "install", "--python", python, "relu", "gelu", **variables)
        assert next(env.rglob("relu/relu.so")).stat().st_nlink == 2
    return env, next(env.glob("lib/*/site-packages")), variables


def test_the_report_repairs_all_damage_at_once(installed, tmp_path, cli):
    env, site, variables = installed
    overwrite(site / "relu/relu.so")
    (site / "gelu/relu.so").unlink()
    (site / "relu/tuned/M=1,N=8.json").rename(site / "relu/elsewhere.json")
    compiled(site / "gelu/__init__.py", "import os")
    put(site, {f"relu/{name}": "1" for name in HOSTILE} | {"~elu/old.so": "1"})
    commands = printed_commands(cli, "--env", env)
    assert sum(" install " in command for command in commands) == 1
    follow(commands, tmp_path, **variables)
    assert kernelsum.verify(env=env, strict=True).ok and not (tmp_path / "pwned").exists()


def test_each_findings_own_remedy_works(installed, tmp_path):
    env, site, variables = installed
    overwrite(site / "relu/relu.so")
    put(site, {f"gelu/{name}": "1" for name in HOSTILE})
    for item in kernelsum.verify(env=env).findings:
        follow(re.findall("`(.*?)`", item.remedy), tmp_path, **variables)
    assert kernelsum.verify(env=env, strict=True).ok and not (tmp_path / "pwned").exists()


def test_a_stale_second_version(installed, tmp_path, cli):
    env, site, _ = installed
    old = distribution({"relu/relu.so": b"old", "relu/gone.py": b"old", "relu/left.py": b"old"})
    stale = {name.replace("1.0", "0.9"): data.replace(b"relu-1.0", b"relu-0.9") for name, data in old.items()}
    put(site, {name: data for name, data in stale.items() if name not in ("relu/relu.so", "relu/gone.py")})
    report = kernelsum.verify(env=env)
    assert found(report) == ["conflict relu-0.9.dist-info"] and "0.9 is the stale one" in str(report)
    follow(printed_commands(cli, "--env", env), tmp_path)
    assert kernelsum.verify(env=env, strict=True).ok


def test_a_rewritten_first_line(installed, tmp_path, cli):
    env, _, variables = installed
    launcher = env / "bin/relu"
    launcher.write_text(launcher.read_text().replace("my env", "moved"))
    assert "#! line" in kernelsum.verify(env=env).findings[0].remedy
    follow(printed_commands(cli, "--env", env), tmp_path, **variables)
    assert kernelsum.verify(env=env, strict=True).ok


@pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]], ids=["pip", "uv"])
def test_a_target_folder_filled_from_a_wheel_file(tmp_path, cli, installer):
    wheel, variables = (
        archive(tmp_path, distribution()),
        {"UV_CACHE_DIR": tmp_path / "cache", "UV_PYTHON": sys.executable},
    )
    run(
        sys.executable,
        "-m",
        *installer,
        "install",
        "--no-index",
        "--target",
        tmp_path / "t",
        wheel,
        **variables,
    )
    overwrite(tmp_path / "t/relu/relu.so")
    follow(printed_commands(cli, tmp_path / "t"), tmp_path, **variables)
    assert kernelsum.verify(tmp_path / "t", strict=True).ok


@pytest.mark.download
def test_poetry(tmp_path, cli):
    env = make("poetry", tmp_path, "six")
    overwrite(next(env.glob("lib/*/site-packages/six.py")))
    follow(printed_commands(cli, "--env", env), tmp_path)
    assert kernelsum.verify(env=env, strict=True).ok


@pytest.mark.download
def test_micromamba(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(tmp_path / "pkgs"))
    env = conda_forge(tmp_path / "env", "ca-certificates")
    overwrite(env / "ssl/cacert.pem")
    follow(printed_commands(cli, "--env", env), tmp_path)
    assert kernelsum.verify(env=env).ok
