"""Run the manual's examples: every `python`, `toml` and `console` block, a page at a time."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import kernelsum
from kernelsum import settings
from kernelsum.core.findings import CAUSES, KINDS
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.settings import Options
from kernelsum.targets.exemptions import ANCHORED_EXCEPTIONS
from tests.builders import FIXTURES, PROJECT

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|toml|console)\n(.*?)^```", page.read_text(), re.S | re.M)


def timeless(text):
    return re.sub(r"\d+\.\d\d s", "", text).strip()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "100")
    for language, text in blocks(page):
        if language == "python":
            names = {}
            exec(text, names)
            for test in (value for name, value in names.items() if name.startswith("test_")):
                test(kernelsum)
        elif language == "toml":
            (tmp_path / "pyproject.toml").write_text(text)
            assert settings.read_config("pyproject.toml")
        else:
            for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
                done = subprocess.run(command, shell=True, capture_output=True, text=True)
                assert done.returncode == bool(re.search("^(FAILED|different)", shown, re.M)), done
                assert not shown.strip() or timeless(done.stdout) == timeless(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / name if name else page).read_text(), re.M)
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors


def test_the_reference_is_complete():
    reference, findings, trust = (
        (PROJECT / "docs" / f"{name}.md").read_text() for name in ("reference", "findings", "trust")
    )
    options = [f"--{name.replace('_', '-')}" for name in Options.__annotations__ if name != "progress"]
    assert [name for name in [*kernelsum.__all__, *options] if f"`{name}" not in reference] == []
    assert [name for name in (*KINDS, *CAUSES) if f"| `{name}` |" not in findings] == []
    assert [suffix for suffix in SIGNATURE_SUFFIXES if f"`{suffix}`" not in trust] == []
    assert re.findall(r"^\| (A.*?) \|", trust, re.M) == list(ANCHORED_EXCEPTIONS)
