import json
import os
import pty
import subprocess
import sys

import pytest

import kernelsum
from tests.builders import FIXTURES, archive, distribution, in_hex, install, listed_folder, put


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "nothing to verify"),
        (["absent\x1b"], "absent\\x1b does not exist"),
        ([""], "empty path"),
        (["empty"], "kernelsum create"),
        (["t/relu.so"], "not a manifest"),
        (["fifo"], "not a regular file"),
        (["t", "--manifest", "absent"], "absent"),
        (["empty/file", "--manifest", "t/checksums.txt"], "does not list file"),
        (["t", "--allow", "mising"], "no kind"),
        (["t", "--allow", "missing:"], "empty glob"),
        (["t", "--jobs", "0"], "--jobs"),
        (["--env", "t", "--env", "empty"], "--env takes one value"),
        (["t", "--output", ""], "--output"),
        (["t", "--config", "absent.toml"], "cannot read"),
        (["t", "--config", "empty/file"], "no [tool.kernelsum]"),
    ],
)
def test_what_cannot_be_done_exits_2_with_the_cause(tmp_path, cli, monkeypatch, words, says):
    monkeypatch.chdir(put(tmp_path, {"empty/file": ""}))
    listed_folder(tmp_path / "t")
    os.mkfifo("fifo")
    status, out, err = cli("verify", *words)
    assert (status, out) == (2, "") and says in err


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"strikt": True}, "unknown option 'strikt'"),
        ({"verbose": True}, "unknown option 'verbose'"),
        ({"bytecode": "no"}, "--bytecode takes one of check, skip"),
        ({"allow": 3}, "a string or a path, not 3"),
        ({"manifest": ["a", "b"]}, "a string or a path"),
        ({"pin": True}, "a string or a path, not True"),
        ({"format": "xml"}, "--format takes one of text"),
        ({"ignore_missing": "no"}, "--ignore-missing takes True or False"),
        ({"commit": 7}, "a string or a path, not 7"),
    ],
)
def test_wrong_keywords(options, says):
    with pytest.raises(kernelsum.UsageError, match=says):
        kernelsum.verify(FIXTURES / "cubins", **options)


def test_output_writes_the_format_and_still_prints_text(tmp_path, cli):
    status, out, _ = cli(
        "verify", FIXTURES / "damaged", "--format", "json", "--output", tmp_path / "new/report"
    )
    assert status == 1 and "FAILED" in out and not json.loads((tmp_path / "new/report").read_text())["ok"]
    cli("verify", FIXTURES / "damaged", "--output", tmp_path / "new/report")
    assert "debug_hook.py" in (tmp_path / "new/report").read_text()
    assert os.listdir(tmp_path / "new") == ["report"]


def test_options_may_stand_between_targets(cli):
    assert cli("verify", FIXTURES / "cubins", "--strict", FIXTURES / "damaged").status == 1


def test_configuration(tmp_path, cli, monkeypatch):
    table = 'targets = ["t"]\nallow = "unlisted"\nignore-missing = true\nformat = "json"\npython = "python3"'
    put(tmp_path, {"pyproject.toml": f"[tool.kernelsum]\n{table}".encode("utf-8-sig")})
    put(listed_folder(tmp_path / "t"), {"new": "1"})
    monkeypatch.chdir(tmp_path)
    assert json.loads(cli("verify").out)["ok"]
    assert (
        cli("verify", "--strict", "--format", "text")
        .out.splitlines()[-1]
        .startswith("FAILED: 1 warning under --strict")
    )
    assert cli("verify", "t").status == 1
    monkeypatch.chdir(tmp_path / "t")
    assert cli("verify", "--config", "../pyproject.toml").status == 0
    put(tmp_path / "t", {"relu.so": "1"})
    assert cli("verify", ".", "--config", "../pyproject.toml", "--allow", "modified").status == 0


def test_a_configured_environment_is_where_a_named_distribution_is_sought(tmp_path, cli):
    put(install(tmp_path / "env"), {"stray.py": ""})
    config = put(tmp_path, {"c.toml": '[tool.kernelsum]\nenv = "env"'}) / "c.toml"
    words = [[], ["--dist", "relu"], [archive(tmp_path, distribution())]]
    assert [cli("verify", "--config", config, *more).status for more in words] == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[tool.kernelsum]\nignore-mising = true", "'ignore-mising'; did you mean 'ignore-missing'?"),
        ("[tool.kernelsum]\nzzz = 1", "the keys are"),
        ('[tool.kernelsum]\nstrict = "no"', "strict = 'no'"),
        ("[tool.kernelsum]\nallow = [1]", "allow = [1]"),
        ("[tool.kernelsum]\njobs = true", "jobs = True: it must be a whole number"),
        ("[tool.kernelsum]\nenv = ['a']", "env = ['a']: it must be a string"),
        ("[tool.kernelsum]\ntargets = {a = 1}", "it must be a string or a list of strings"),
        ("[tool.kernelsum]\nconfig = 'a'", "unknown key 'config'"),
        ('[tool.kernelsum]\ntargets = "."\npin = []', "--pin is empty"),
        ("[tool.kernelsum]\ntrusted-root = 'a'\ntrusted_root = 'b'", "twice"),
        ("[tool]\nkernelsum = 1", "not a table"),
        ("[tool", "not valid TOML"),
    ],
)
def test_bad_configuration(tmp_path, cli, text, says):
    status, _, err = cli("verify", "--config", put(tmp_path, {"c.toml": text}) / "c.toml")
    assert status == 2 and says in err


def on_a_terminal(*words, code="", **variables):
    reader, writer = pty.openpty()
    script = f"from kernelsum import cli\n{code}\ncli.run()"
    environment = {k: v for k, v in os.environ.items() if "COLOR" not in k} | {"TERM": "xterm", **variables}
    with subprocess.Popen(
        [sys.executable, "-c", script, *words], stdout=writer, stderr=writer, env=environment
    ):
        os.close(writer)
        output = b""
        try:
            while chunk := os.read(reader, 65536):
                output += chunk
        except OSError:
            pass
    os.close(reader)
    return output.decode()


def test_colour_on_a_terminal_only(cli):
    assert "\x1b[1;31mFAILED" in on_a_terminal("verify", FIXTURES / "damaged")
    assert "31m" not in on_a_terminal("verify", FIXTURES / "damaged", NO_COLOR="1")
    assert "\x1b" not in "".join(cli("verify", FIXTURES / "damaged")[1:])


def test_a_progress_bar_on_long_work():
    at_once = "from kernelsum.cli import terminal; terminal._SECONDS_BEFORE_A_BAR = 0"
    assert "hashing" in on_a_terminal("verify", FIXTURES / "cubins", code=at_once)
    assert "hashing" not in on_a_terminal("verify", FIXTURES / "cubins", code=at_once.replace("0", "600"))


def test_a_converted_manifest_is_escaped_on_a_terminal(tmp_path):
    put(tmp_path, {"list": f"{in_hex(b'')}  \x1b[2J\n"})
    assert "\\x1b[2J" in on_a_terminal("show", tmp_path / "list", "--as", "checksums")


def test_the_command_loads_nothing_heavy():
    code = "import sys, kernelsum.cli as cli; cli.main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, "verify", FIXTURES / "kernel"], capture_output=True, text=True
    )
    assert "OK:" in done.stdout and not {"pydantic", "rich", "cryptography", "isal"} & set(
        done.stdout.split()
    )


def test_a_fault_of_our_own_is_not_a_verdict():
    output = on_a_terminal("show", "x", code="import os; os.path.realpath = lambda _: 1 / 0")
    assert "internal error" in output and "Traceback" not in output


def test_an_unknown_option_is_refused(cli):
    with pytest.raises(SystemExit, match="2"):
        cli("verify", FIXTURES / "cubins", "--stric")


def test_the_library_takes_config_format_and_output_too(tmp_path):
    put(listed_folder(tmp_path / "t"), {"new": "1"})
    config = put(tmp_path, {"c.toml": '[tool.kernelsum]\ntargets = "t"\nallow = "unlisted"'}) / "c.toml"
    report = kernelsum.verify(config=config, format="json", output=tmp_path / "out")
    assert report.ok and kernelsum.Report.model_validate_json((tmp_path / "out").read_text()) == report


def test_quiet_prints_only_a_failure(cli):
    assert cli("verify", FIXTURES / "cubins", "--quiet") == (0, "", "")
    assert "FAILED" in cli("verify", FIXTURES / "damaged", "-q").out
