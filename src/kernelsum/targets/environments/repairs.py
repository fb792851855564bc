"""The commands that reinstall damaged distributions, for the installer that made them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import urlsplit
from urllib.request import url2pathname

from kernelsum import formats
from kernelsum.core import paths, shell
from kernelsum.core.shell import Remedy
from kernelsum.formats import conda
from kernelsum.formats.json_document import text_at
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.target import DamageByPackage

_REINSTALL = "Reinstall what is damaged, with any index options that you first used."
_MOVED = "Reinstall these scripts. If the environment was moved, that also writes their #! line anew."
_SAFE_URL = re.compile(r"(?:\w+\+)?(?:https?|ssh|file)://[^\s`]+")
_HEAD_BYTES = 4096


def repairs(site: Site, chosen: Sequence[Distribution], damage: DamageByPackage) -> list[Remedy]:
    damaged = [each for each in chosen if each.reference_manifest and each.reference_manifest.label in damage]
    if site.tree.locate("") is None:
        return [Remedy("Build the image again, without the step that changed these files.", ())]
    read = site.tree.read([f"{each.info}/{layout.INSTALLER}" for each in damaged], _HEAD_BYTES)
    by_uv = {
        paths.parent(path) for path, data in read if isinstance(data, bytes) and data.split()[:1] == [b"uv"]
    }
    groups = defaultdict(list)
    for each in damaged:
        if each.is_conda or each.requirement:
            groups[_conda if each.is_conda else _uv if each.info in by_uv else _pip].append(each)
    advice = _MOVED if _are_scripts(site, damage) else _REINSTALL
    return [Remedy(advice, commands(site, group)) for commands, group in groups.items()]


def _python(site: Site) -> str | None:
    """None for a folder that was filled with --target."""
    scheme = site.scheme
    names = [f"{scheme.scripts}/{name}" for name in ("python", "python3", "python.exe")]
    found = next(iter(site.tree.look([*names, paths.join(scheme.to_prefix, "python.exe")])), names[0])
    is_environment = scheme.to_prefix and (
        site.tree.node(found) or layout.is_prefix(site.tree, scheme.to_prefix)
    )
    return site.tree.locate(found) if is_environment else None


def _sources(group: Sequence[Distribution]) -> list[str]:
    """A name alone would fetch a stranger's package in the place of one that came from a file or a URL."""
    folders, sources = [], []
    for each in group:
        url = text_at(each.origin, "url") or ""
        vcs, commit = (text_at(each.origin, "vcs_info", key) for key in ("vcs", "commit_id"))
        inner = text_at(each.origin, "subdirectory")
        url = (f"{vcs}+{url}@{commit}" if vcs else url) + (f"#subdirectory={inner}" if inner else "")
        if each.original and each.original.label.endswith(".whl"):
            sources.append(os.path.abspath(each.original.label))
        elif url.startswith("file://") and url.endswith(".whl"):
            folders += ["--no-index"] * (len(group) == 1) + [
                f"--find-links={os.path.dirname(url2pathname(urlsplit(url).path))}"
            ]
            sources.append(str(each.requirement))
        elif _SAFE_URL.fullmatch(url):
            sources += ["--editable", url] if each.is_editable else [f"{each.name} @ {url}"]
        else:
            sources.append(str(each.requirement))
    return folders + sources


def _pip(site: Site, group: Sequence[Distribution]) -> tuple[shell.Command, ...]:
    """Poetry and PDM leave what pip would, so pip mends their environments too."""
    python = _python(site)
    options = ["install", "--force-reinstall", "--no-deps", "--no-cache-dir"]
    if python is None:
        # pip replaces whole top-level folders there, which other distributions may share.
        everything = [
            each for each in site.all() if each.requirement and each.info not in {d.info for d in group}
        ]
        place = f"--target={site.tree.locate('')}"
        return (
            shell.command(
                "python3", "-m", "pip", *options, "--upgrade", place, *_sources([*group, *everything])
            ),
        )
    has_pip = "pip" in site.names() and all(each.name != "pip" for each in group)
    pip = [python, "-m", "pip"] if has_pip else ["python3", "-m", "pip", "--python", python]
    return (shell.command(*pip, *options, *_sources(group)),)


def _uv(site: Site, group: Sequence[Distribution]) -> tuple[shell.Command, ...]:
    """uv links files from its cache, so the damage is there too, and would come back."""
    python = _python(site)
    place = f"--python={python}" if python else f"--target={site.tree.locate('')}"
    return (
        shell.command("uv", "cache", "clean", *(str(each.requirement).partition("=")[0] for each in group)),
        shell.command("uv", "pip", "install", place, "--reinstall", "--no-deps", *_sources(group)),
    )


def _conda(site: Site, group: Sequence[Distribution]) -> tuple[shell.Command, ...]:
    """conda links files from its unpacked packages, so those go first.

    With that cache gone, micromamba's --force-reinstall removes a package and then fails. A URL works.
    """
    folder = paths.join(site.scheme.to_prefix, conda.META_FOLDER)
    if site.tree.node(f"{folder}/pixi"):
        return shell.command("pixi", "clean", "cache", "--conda", "--yes"), shell.command("pixi", "reinstall")
    ((_, history),) = site.tree.read([f"{folder}/history"], _HEAD_BYTES)
    used = (
        re.search(rb"# cmd: \S*?((?:micro)?mamba)(?:\.exe)? ", history)
        if isinstance(history, bytes)
        else None
    )
    tool, prefix = (
        used[1].decode() if used else "conda",
        f"--prefix={site.tree.locate(site.scheme.to_prefix)}",
    )
    urls = {
        each.name: url
        for each in group
        if each.record and each.requirement and not each.record.manifest.problem
        if _SAFE_URL.fullmatch(url := text_at(json.loads(formats.text_of(each.record.data)), "url") or "")
    }
    commands = (
        shell.command(tool, "clean", "--force-pkgs-dirs", "--yes"),
        shell.command(tool, "remove", prefix, "--force", "--yes", *urls),
        shell.command(tool, "install", prefix, "--yes", *urls.values()),
    )
    return commands if urls else ()


def _are_scripts(site: Site, damage: DamageByPackage) -> bool:
    files = {item.path for findings in damage.values() for item in findings}
    return all(paths.parent(path) == site.scheme.scripts for path in files) and all(
        isinstance(head, bytes) and head == b"#!" for _, head in site.tree.read(files, 2)
    )
