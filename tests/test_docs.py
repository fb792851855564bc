"""Follow the manual: run its examples, compare the output that it shows, and try its links."""

import doctest
import json
import re
import shutil
import subprocess
import sys

import pytest

import kernelsum
from benchmarks.images import TAG, oci_image, offline
from kernelsum import settings
from tests.builders import FIXTURES, PROJECT, put
from tests.manual import DOCS, Shell, block_with, blocks, transcript
from tests.real.tools import program, require, run, tool
from tests.trust.private_sigstore import Sigstore, workflow

README = PROJECT / "README.md"
PAGES = [README, PROJECT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
LANGUAGES = ("console", "python", "pycon", "toml")
NEEDS_THE_INDEX = re.compile(r"^\$ .*\b(uv (add|pip|sync)|pip (download|install)|kernelsum fetch)\b", re.M)

# What differs in every run: the time, and the fingerprint of a new key.
EACH_RUN = [r"\d+\.\d\d s", r"(?<=\(sha256\s)[0-9a-f]{64}"]
# What depends on the Python, the installer and the folder that made an environment.
INSTALLATION = [
    r"python3\.\d+",
    r"[\d,.]+ (?=bytes|kB|MB|bytecode|mapped|installed|links?\b|files?\b)",
    r"pin +[0-9a-f]{64}",
    r"(?<=-)[^-]+-[^-]+-manylinux\S+\.whl",
]


def name_of(page):
    return page.relative_to(PROJECT).as_posix()


def examples():
    """Yield each text that a reader follows from its start: a page, or one recipe of the README."""
    texts = {name_of(page): page.read_text() for page in PAGES if page != README}
    for section in README.read_text().split("\n## "):
        texts["README.md " + section.splitlines()[0]] = section
    for name, text in texts.items():
        if blocks(text, *LANGUAGES):
            marks = [pytest.mark.download] if NEEDS_THE_INDEX.search(text) else []
            yield pytest.param(text, id=name, marks=marks)


@pytest.fixture
def shell(tmp_path):
    """A shell in a folder that has the fixtures, as a clone does."""
    require("bash")
    shutil.copytree(FIXTURES, tmp_path / "clone/fixtures")
    shell = Shell(tmp_path / "clone", scratch=tmp_path)
    yield shell
    shell.close()


def succeed(shell, commands):
    status, output = shell.run(f"(set -e\n{commands}\n)")
    assert status == 0, output
    return output


def save_image(folder):
    """Write the file that `docker save` would, for the image that docs/environments.md describes."""
    require("umoci")
    require("skopeo")
    layout = oci_image(folder / "oci", (folder / "demo", "/app/demo"))
    (site,) = folder.glob("demo/lib/*/site-packages")
    header = f"/app/{site.relative_to(folder)}/nvidia/cuda_runtime/include/cuda.h"
    step = ["--history.created_by", "RUN find /app -name cuda.h -delete"]
    offline("umoci", "insert", "--rootless", "--image", f"{layout}:{TAG}", *step, "--whiteout", header)
    archive = f"docker-archive:{folder / 'app.tar'}:app:1"
    offline("skopeo", "--insecure-policy", "copy", "-q", f"oci:{layout}:{TAG}", archive)


def make_what_the_reader_has(shell, text):
    if "in a uv project of your own" in " ".join(text.split()):
        succeed(shell, "uv init --package --no-workspace --name app")
        succeed(shell, "uv add einops==0.8.2 nvidia-cuda-runtime-cu12==12.8.90")


def expected_status(shown):
    if re.search(r"^kernelsum: error", shown, re.M):
        return 2
    if re.search(r"^((kernelsum: )?FAILED|different)", shown, re.M):
        return 1
    return 0


def without(patterns, output):
    return re.sub("|".join(patterns), "", output).split()


def type_commands(shell, block, varying):
    for command, shown in transcript(block):
        if command.startswith("docker save"):
            save_image(shell.folder)
            continue
        status, output = shell.run(command)
        assert status == expected_status(shown), f"$ {command}\n{output}"
        if shown.strip() or "--quiet" in command:
            assert without(varying, output) == without(varying, shown), f"$ {command}\n{output}"


def run_python(block):
    names = {}
    exec(block, names)
    for name, value in names.items():
        if name.startswith("test_"):
            value(kernelsum)


@pytest.mark.parametrize("text", list(examples()))
def test_examples(text, shell, monkeypatch):
    varying = EACH_RUN + INSTALLATION if NEEDS_THE_INDEX.search(text) else EACH_RUN
    make_what_the_reader_has(shell, text)
    for language, block in blocks(text, *LANGUAGES):
        monkeypatch.chdir(shell.folder)
        if language == "console":
            type_commands(shell, block, varying)
        elif language == "python":
            run_python(block)
        elif language == "pycon":
            session = doctest.DocTestParser().get_doctest(block, {}, "example", None, 0)
            assert doctest.DocTestRunner(verbose=False).run(session).failed == 0
        else:
            put(shell.folder, {"pyproject.toml": block})
            assert settings.read_config("pyproject.toml")


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        linked = page.parent / name if name else page
        if not linked.exists() or (anchor and anchor not in anchors(linked)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = README.read_text()
    assert [name_of(page) for page in PAGES[1:] if f"]({name_of(page)})" not in readme] == []


def test_the_sigstore_commands(shell, tmp_path):
    sigstore = Sigstore(tmp_path)
    cubins = shell.folder / "fixtures/cubins"
    signer = workflow("example/kernels", "release.yml", "refs/tags/v1.0")
    manifest = (cubins / "checksums.txt").read_bytes()
    bundle = sigstore.sign(manifest, identity=signer, repository="example/kernels")
    put(cubins, {"checksums.txt.sigstore.json": json.dumps(bundle)})
    for option in ("cubins --repository", "cubins --issuer"):
        command = block_with("signing.md", "sh", option).strip()
        assert signer in succeed(shell, f"cd fixtures\n{command} --trusted-root '{sigstore.root}'")


@pytest.mark.download
def test_the_cosign_commands(shell, tmp_path):
    # cosign's defaults use the network, so it runs without one.
    if not shutil.which("unshare") or subprocess.run(["unshare", "-n", "true"]).returncode:
        pytest.skip("cannot make a network namespace")
    put(tmp_path, {"recipe.sh": block_with("signing.md", "sh", "cosign generate")})
    variables = f"PATH='{program('cosign')}':$PATH HOME='{tmp_path}' COSIGN_PASSWORD="
    output = succeed(shell, f"cd fixtures\n{variables} unshare -n sh -e '{tmp_path}/recipe.sh'")
    assert "by key cosign.pub" in output


@pytest.mark.download
@pytest.mark.parametrize("page", ["ci.md", "signing.md"])
def test_the_workflows_pass_actionlint(page, tmp_path):
    put(tmp_path, {"workflow.yaml": block_with(page, "yaml", "runs-on")})
    assert run(program("actionlint") / "actionlint", tmp_path / "workflow.yaml") == ""


def checked_out_commit():
    if not (PROJECT / ".git").exists():
        pytest.skip("not a git checkout")
    return run("git", "rev-parse", "HEAD", cwd=PROJECT).strip()


@pytest.mark.download
@pytest.mark.parametrize("origin", ["path", "git"])
def test_uvx(shell, origin):
    source = PROJECT if origin == "path" else f"git+{PROJECT.as_uri()}@{checked_out_commit()}"
    variables = f"export SOURCE='{source}' UV_PYTHON='{sys.executable}'"
    output = succeed(shell, f"{variables}\n{block_with('ci.md', 'sh', 'uvx')}")
    assert output.endswith(f"kernelsum {kernelsum.__version__}\n")


@pytest.mark.download
def test_the_pre_commit_configuration(shell, tmp_path):
    hook = block_with("ci.md", "yaml", "repos:").replace("COMMIT", checked_out_commit())
    files = {
        ".pre-commit-config.yaml": hook.replace("URL", PROJECT.as_uri()),
        "pyproject.toml": block_with("ci.md", "toml", "targets"),
    }
    put(shell.folder / "fixtures/kernel", files)
    shell.run(f"cd fixtures/kernel && git init && git add . && PRE_COMMIT_HOME='{tmp_path}/hooks'")
    assert "Passed" in succeed(shell, f"'{tool('pre-commit')}' run")
    status, output = shell.run(f"git rm -qf build/torch-cuda/_ops.py && '{tool('pre-commit')}' run")
    assert status == 1 and "1 missing" in output
