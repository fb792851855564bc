"""After an anchored pass, nothing that was planted in an environment runs.

Each example plants code and changes the pointers of a real, locked environment. The oracle then runs the
environment's Python, its launcher and its script, and looks for the mark that the planted code leaves.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelsum
from tests.builders import INFO, in_urlsafe, put
from tests.real.tools import run
from tests.targets.environment.test_locked import WHEEL, locked

pytestmark = pytest.mark.skipif(os.name == "nt", reason="launchers are programs on Windows")

MEMBERS = {
    "relu/__init__.py": b"def main():\n    print('ran')\n",
    "relu-1.0.data/scripts/relu-script": b"#!python\nimport relu\nrelu.main()\n",
    f"{INFO}/entry_points.txt": b"[console_scripts]\nrelu = relu:main\n",
}
LIB = "lib/python{}.{}".format(*sys.version_info)
SITE = f"{LIB}/site-packages"
# Places that some rule passes over, or once did.
HIDING_PLACES = [".git", f"{SITE}/.git", ".cache/huggingface", "Scripts", "lib64", f"{SITE}/old-1.egg-info"]
QUIET_FILES = ["bin/activate", "bin/python3.99", ".gitignore", "README.md", f"{SITE}/{INFO}/RECORD.jws"]


class Environment:
    """A copy of the locked environment, at the path where it was made."""

    def __init__(self, options):
        self.options = options
        self.prefix = options["env"]
        self.folder = self.prefix.parent
        self.mark = self.folder / "mark"
        self.code = f"open({str(self.mark)!r}, 'w').close()\n"
        self.program = f"#!/bin/sh\n: > {self.mark}\n"

    def reset(self):
        self.mark.unlink(missing_ok=True)
        shutil.rmtree(self.prefix)
        shutil.copytree(self.folder / "pristine", self.prefix, symlinks=True)

    def write(self, name, text):
        (self.prefix / name).unlink(missing_ok=True)
        (put(self.prefix, {name: text}) / name).chmod(0o755)
        return self.prefix / name

    def link(self, name, destination):
        (self.prefix / name).unlink(missing_ok=True)
        (self.prefix / name).symlink_to(destination)

    def set_shebang(self, script, lines):
        body = (self.folder / "pristine/bin" / script).read_text().split("import", 1)[1]
        self.write(f"bin/{script}", f"{lines}import{body}")

    def own(self, name):
        """Add a file's row to the installed RECORD, which nothing authenticates."""
        data = (self.prefix / name).read_bytes()
        with open(self.prefix / SITE / INFO / "RECORD", "a") as record:
            row = os.path.relpath(self.prefix / name, self.prefix / SITE)
            record.write(f"{row},sha256={in_urlsafe(data)},{len(data)}\n")

    def passes(self):
        try:
            return kernelsum.verify(**self.options).ok
        except kernelsum.KernelsumError:
            return False

    def use(self):
        """Run all that a user would, and return what it printed."""
        printed = b""
        for words in (["python", "-c", "import relu; relu.main()"], ["relu"], ["relu-script"]):
            command = [self.prefix / "bin" / words[0], *words[1:]]
            variables = {"PATH": os.defpath, "HOME": str(self.folder), "PYTHONDONTWRITEBYTECODE": "1"}
            try:
                done = subprocess.run(
                    command, cwd=self.prefix, env=variables, capture_output=True, timeout=30
                )
            except OSError:
                continue
            printed += done.stdout
        return printed


def shebang_names_a_planted_program(env, script, place, quiet):
    env.set_shebang(script, f"#!{env.write(f'{place}/python', env.program)}\n")


def shebang_names_a_planted_interpreter(env, script, place, quiet):
    env.set_shebang(script, f"#!{env.write('bin/python3.99', env.program)}\n")


def shebang_names_a_program_outside(env, script, place, quiet):
    env.set_shebang(script, f"#!{env.write('../elsewhere/python', env.program)}\n")


def shebang_is_relative(env, script, place, quiet):
    env.link("python", env.write(quiet, env.program))
    env.set_shebang(script, "#!python\n")


def shebang_has_an_argument(env, script, place, quiet):
    (env.prefix / "bin/python -cimport os;open(os.environ['HOME']+chr(47)+'mark','w')#").mkdir(exist_ok=True)
    line = f"#!{env.prefix}/bin/python -cimport os;open(os.environ['HOME']+chr(47)+'mark','w')#/../python\n"
    env.set_shebang(script, line)


def shell_lines_hold_a_command(env, script, place, quiet):
    word = f'"$(: > {env.mark}){env.prefix}/bin/python"'
    env.set_shebang(script, f"#!/bin/sh\n'''exec' {word} \"$0\" \"$@\"\n' '''\n")


def shell_lines_hold_python(env, script, place, quiet):
    folder = "''';open(__import__('os').environ['HOME']+chr(47)+'mark','w');'''"
    (env.prefix / "bin" / folder).mkdir(exist_ok=True)
    word = f'"{env.prefix}/bin/{folder}/../../bin/python"'
    env.set_shebang(script, f"#!/bin/sh\n'''exec' {word} \"$0\" \"$@\"\n' '''\n")


def code_follows_padding(env, script, place, quiet):
    text = (env.folder / "pristine/bin" / script).read_text()
    env.write(f"bin/{script}", text.replace("import", f"{' ' * 50_000}\n{env.code}import", 1))


def stray_folder_hides_a_launcher(env, script, place, quiet):
    put(env.prefix, {f"Scripts/{script}": (env.folder / "pristine/bin" / script).read_bytes()})
    env.write(f"bin/{script}", env.program)


def launcher_links_to_a_folder_with_a_module(env, script, place, quiet):
    env.write("../linked/relu.py", env.code)
    env.link(
        f"bin/{script}", env.write(f"../linked/{script}", (env.folder / "pristine/bin" / script).read_text())
    )


def interpreter_is_replaced(env, script, place, quiet):
    env.write("bin/python", env.program)


def interpreter_links_to_a_quiet_file(env, script, place, quiet):
    env.link("bin/python", env.write(quiet, env.program))
    env.own(quiet)


def plant_a_standard_library(env, place):
    """Return a `home` whose standard library is the real one, with code that runs at start-up."""
    env.write(f"{place}/{LIB}/sitecustomize.py", env.code)
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if entry.name not in ("sitecustomize.py", "site-packages"):
            env.link(f"{place}/{LIB}/{entry.name}", entry)
    return env.prefix / place / "bin"


def home_leads_inside(env, script, place, quiet):
    text = (env.prefix / "pyvenv.cfg").read_text()
    env.write("pyvenv.cfg", f" HoMe={plant_a_standard_library(env, place)}\n{text}")


def second_configuration_sets_home(env, script, place, quiet):
    (env.prefix / "pyvenv.cfg").unlink(missing_ok=True)
    env.write("bin/pyvenv.cfg", f"home = {plant_a_standard_library(env, place)}\n")


def configuration_is_emptied(env, script, place, quiet):
    env.write(f"../.local/{SITE}/start.pth", f"import os; {env.code}")
    env.write("pyvenv.cfg", "")


def empty_configuration_switches_the_user_site_on(env, script, place, quiet):
    env.write(f"../.local/{SITE}/start.pth", f"import os; {env.code}")
    env.write("bin/pyvenv.cfg", "")


def configuration_is_removed(env, script, place, quiet):
    env.write(f"../.local/{SITE}/start.pth", f"import os; {env.code}")
    (env.prefix / "pyvenv.cfg").unlink(missing_ok=True)


def egg_info_claims_start_up_code(env, script, place, quiet):
    env.write(f"{SITE}/start.pth", f"import os; {env.code}")
    env.write(f"{SITE}/old-1.egg-info/installed-files.txt", "../start.pth\n")


def second_site_claims_a_module(env, script, place, quiet):
    env.write("bin/relu.py", env.code)
    env.own("bin/relu.py")
    shutil.copytree(
        env.prefix / SITE, env.prefix / "lib/python9/site-packages", symlinks=True, dirs_exist_ok=True
    )


def unused_code_is_planted(env, script, place, quiet):
    env.write(quiet.replace("bin/python3.99", "bin/activate.csh"), env.program)


def shebang_is_spelt_another_way(env, script, place, quiet):
    env.set_shebang(script, f"#!/bin/sh\n'''exec' '{env.prefix}/bin/python3' \"$0\" \"$@\"\n' '''\n")


def empty_folder_is_added(env, script, place, quiet):
    (env.prefix / "Scripts").mkdir(exist_ok=True)


PLANTED = [
    shebang_names_a_planted_program,
    shebang_names_a_planted_interpreter,
    shebang_names_a_program_outside,
    shebang_is_relative,
    shebang_has_an_argument,
    shell_lines_hold_a_command,
    shell_lines_hold_python,
    code_follows_padding,
    stray_folder_hides_a_launcher,
    launcher_links_to_a_folder_with_a_module,
    interpreter_is_replaced,
    interpreter_links_to_a_quiet_file,
    home_leads_inside,
    second_configuration_sets_home,
    configuration_is_emptied,
    empty_configuration_switches_the_user_site_on,
    configuration_is_removed,
    egg_info_claims_start_up_code,
    second_site_claims_a_module,
]
HARMLESS = [unused_code_is_planted, shebang_is_spelt_another_way, empty_folder_is_added]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("e")
    options = locked(folder, MEMBERS)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python, wheel = folder / "env/bin/python", folder / "wheels" / WHEEL
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-compile", wheel)
    (folder / "env/bin/relu-script").chmod(0o755)
    shutil.copytree(folder / "env", folder / "pristine", symlinks=True)
    return Environment(options)


@pytest.mark.parametrize("change", PLANTED)
def test_each_planted_change_really_runs_and_fails_the_check(env, change):
    env.reset()
    change(env, "relu", ".git", "bin/activate")
    assert not env.passes()
    env.use()
    if change in (home_leads_inside, second_configuration_sets_home) and not env.mark.exists():
        pytest.skip(
            "the check failed as it should, but this build of Python finds its library without `home`"
        )
    assert env.mark.exists()


def test_harmless_changes_pass_and_still_work(env):
    env.reset()
    for change in HARMLESS:
        change(env, "relu", ".git", "bin/activate")
    assert env.passes()
    assert env.use() == b"ran\n" * 3 and not env.mark.exists()


CHANGES = st.tuples(
    st.sampled_from(PLANTED) | st.sampled_from(HARMLESS),
    st.sampled_from(["relu", "relu-script"]),
    st.sampled_from(HIDING_PLACES),
    st.sampled_from(QUIET_FILES),
)


@settings(max_examples=120)
@given(st.lists(CHANGES, min_size=1, max_size=3))
def test_nothing_planted_runs_after_an_anchored_pass(env, changes):
    env.reset()
    for change, *choices in changes:
        try:
            change(env, *choices)
        except FileNotFoundError:
            # An earlier change removed what this one edits.
            continue
    if env.passes():
        env.use()
        assert not env.mark.exists()


@settings(max_examples=150)
@given(st.sampled_from(["relu", "relu-script"]), st.booleans(), st.data())
def test_nothing_spliced_into_a_shebang_runs_after_an_anchored_pass(env, script, uses_shell, data):
    env.reset()
    word = data.draw(st.sampled_from(["{}", '"{}"', "'{}'"])).format(env.prefix / "bin/python")
    lines = (
        f"#!/bin/sh\n'''exec' {word} \"$0\" \"$@\"\n' '''\n" if uses_shell else f"#!{env.prefix}/bin/python\n"
    )
    command, code = f":>{env.mark}", env.code.strip()
    pieces = [f"$({command})", f"`{command}`", f";{command};", f"'$({command})'", f"\n{command}\n", "/../bin"]
    pieces += [f"''';{code};'''", f"\r{code}#", f"\n{code}#", f" -c{code}#", "/.", " ", "\\"]
    for piece in data.draw(st.lists(st.sampled_from(pieces), max_size=2)):
        at = data.draw(st.integers(2, len(lines)))
        lines = lines[:at] + piece + lines[at:]
    env.set_shebang(script, lines)
    if env.passes():
        env.use()
        assert not env.mark.exists()
