"""Write the commands that reinstall damaged distributions, for the installer that put them there."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit
from urllib.request import url2pathname

from kernelsum import formats
from kernelsum.core import paths, shell
from kernelsum.core.shell import Command, Remedy
from kernelsum.formats import conda
from kernelsum.formats.json_document import load_json, text_at
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.target import DamageByPackage

_REINSTALL = "Reinstall what is damaged, with any index options that you first used."
_REINSTALL_SCRIPTS = (
    "Reinstall these scripts. If the environment was moved, that also writes their #! line anew."
)
# The target wrote its URLs, so a command takes only one that cannot be read as an option.
_SAFE_URL = re.compile(r"(?:\w+\+)?(?:https?|ssh|file)://[^\s`]+")
_MAMBA_IN_HISTORY = re.compile(rb"# cmd: \S*?((?:micro)?mamba)(?:\.exe)? ")
_HEAD_BYTES = 4096

# A function that writes one installer's commands for some distributions.
_CommandWriter = Callable[[Site, Sequence[Distribution]], tuple[Command, ...]]


def reinstall_steps(
    site: Site, distributions: Sequence[Distribution], damage: DamageByPackage
) -> list[Remedy]:
    """Return one remedy for each installer that has damaged distributions."""
    is_on_disk = site.tree.locate("") is not None
    if not is_on_disk:
        return [Remedy("Build the image again, without the step that changed these files.")]
    damaged = [
        distribution
        for distribution in distributions
        if distribution.reference_manifest and distribution.reference_manifest.label in damage
    ]
    installed_by_uv = _installed_by_uv(site, damaged)
    by_installer: dict[_CommandWriter, list[Distribution]] = defaultdict(list)
    for distribution in damaged:
        if distribution.is_conda:
            by_installer[_conda_commands].append(distribution)
        elif distribution.requirement is None:
            continue
        elif distribution.info_path in installed_by_uv:
            by_installer[_uv_commands].append(distribution)
        else:
            by_installer[_pip_commands].append(distribution)
    advice = _REINSTALL_SCRIPTS if _only_scripts_are_damaged(site, damage) else _REINSTALL
    return [Remedy(advice, write_commands(site, group)) for write_commands, group in by_installer.items()]


def _installed_by_uv(site: Site, distributions: Sequence[Distribution]) -> set[str]:
    """Return the dist-infos whose INSTALLER file names uv."""
    wanted = [f"{distribution.info_path}/{layout.INSTALLER}" for distribution in distributions]
    return {
        paths.parent(path)
        for path, data in site.tree.read(wanted, _HEAD_BYTES)
        if isinstance(data, bytes) and data.split()[:1] == [b"uv"]
    }


def _only_scripts_are_damaged(site: Site, damage: DamageByPackage) -> bool:
    files: set[str] = set()
    for findings in damage.values():
        files.update(finding.path for finding in findings)
    if any(paths.parent(path) != site.scheme.scripts for path in files):
        return False
    return all(head == b"#!" for _, head in site.tree.read(files, 2))


def _pip_commands(site: Site, damaged: Sequence[Distribution]) -> tuple[Command, ...]:
    """Write the command for pip. Poetry and PDM leave what pip would, so it serves for them too."""
    python = _find_python(site)
    install = ["install", "--force-reinstall", "--no-deps", "--no-cache-dir"]
    if python is None:
        # With --target, pip replaces whole top-level folders, which other distributions may share.
        damaged_paths = {distribution.info_path for distribution in damaged}
        others = [
            other
            for other in site.distributions()
            if other.requirement and other.info_path not in damaged_paths
        ]
        target = f"--target={site.tree.locate('')}"
        sources = _source_arguments([*damaged, *others])
        return (shell.command("python3", "-m", "pip", *install, "--upgrade", target, *sources),)
    has_sound_pip = "pip" in site.names and all(distribution.name != "pip" for distribution in damaged)
    pip = [python, "-m", "pip"] if has_sound_pip else ["python3", "-m", "pip", "--python", python]
    return (shell.command(*pip, *install, *_source_arguments(damaged)),)


def _uv_commands(site: Site, damaged: Sequence[Distribution]) -> tuple[Command, ...]:
    """Write the commands for uv. It links files from its cache, so the damage is there too."""
    python = _find_python(site)
    destination = f"--python={python}" if python else f"--target={site.tree.locate('')}"
    names = [str(distribution.requirement).partition("=")[0] for distribution in damaged]
    sources = _source_arguments(damaged)
    return (
        shell.command("uv", "cache", "clean", *names),
        shell.command("uv", "pip", "install", destination, "--reinstall", "--no-deps", *sources),
    )


def _find_python(site: Site) -> str | None:
    """Return the environment's interpreter, or None for a folder that was filled with --target."""
    scheme = site.scheme
    if not scheme.to_prefix:
        return None
    candidates = [f"{scheme.scripts}/{name}" for name in ("python", "python3", "python.exe")]
    candidates.append(paths.join(scheme.to_prefix, "python.exe"))
    python = next(iter(site.tree.look(candidates)), candidates[0])
    if site.tree.node(python) or layout.is_prefix(site.tree, scheme.to_prefix):
        return site.tree.locate(python)
    return None


def _source_arguments(distributions: Sequence[Distribution]) -> list[str]:
    """Return the arguments that have pip or uv take each distribution from where it came.

    A name alone would fetch a stranger's package in place of one that came from a file or a URL.
    """
    options, sources = [], []
    for distribution in distributions:
        url = _source_url(distribution)
        wheel_record = distribution.wheel_record
        if wheel_record and wheel_record.label.endswith(".whl"):
            sources.append(os.path.abspath(wheel_record.label))
        elif url.startswith("file://") and url.endswith(".whl"):
            # With several distributions, another may need the index.
            if len(distributions) == 1:
                options.append("--no-index")
            wheel_path = url2pathname(urlsplit(url).path)
            options.append(f"--find-links={os.path.dirname(wheel_path)}")
            sources.append(str(distribution.requirement))
        elif not _SAFE_URL.fullmatch(url):
            sources.append(str(distribution.requirement))
        elif distribution.is_editable:
            sources += ["--editable", url]
        else:
            sources.append(f"{distribution.name} @ {url}")
    return options + sources


def _source_url(distribution: Distribution) -> str:
    """Return the URL in a distribution's direct_url.json as pip spells it, or "" if there is none."""
    document = distribution.direct_url
    url = text_at(document, "url") or ""
    vcs = text_at(document, "vcs_info", "vcs")
    if vcs:
        commit = text_at(document, "vcs_info", "commit_id")
        url = f"{vcs}+{url}@{commit}"
    subdirectory = text_at(document, "subdirectory")
    if subdirectory:
        url += f"#subdirectory={subdirectory}"
    return url


def _conda_commands(site: Site, damaged: Sequence[Distribution]) -> tuple[Command, ...]:
    """Write the commands for conda, mamba or pixi. They link files from unpacked packages, so those go first.

    With that cache gone, micromamba's --force-reinstall removes a package and then fails. A URL works.
    """
    conda_meta = paths.join(site.scheme.to_prefix, conda.META_FOLDER)
    if site.tree.node(f"{conda_meta}/pixi"):
        return shell.command("pixi", "clean", "cache", "--conda", "--yes"), shell.command("pixi", "reinstall")
    urls = _conda_urls(damaged)
    if not urls:
        return ()
    tool = _conda_tool(site, conda_meta)
    prefix = f"--prefix={site.tree.locate(site.scheme.to_prefix)}"
    return (
        shell.command(tool, "clean", "--force-pkgs-dirs", "--yes"),
        shell.command(tool, "remove", prefix, "--force", "--yes", *urls),
        shell.command(tool, "install", prefix, "--yes", *urls.values()),
    )


def _conda_tool(site: Site, conda_meta: str) -> str:
    """Return mamba or micromamba if the environment's history shows one, and otherwise conda."""
    [(_, history)] = site.tree.read([f"{conda_meta}/history"], _HEAD_BYTES)
    if isinstance(history, bytes):
        mamba = _MAMBA_IN_HISTORY.search(history)
        if mamba:
            return mamba[1].decode()
    return "conda"


def _conda_urls(packages: Sequence[Distribution]) -> dict[str, str]:
    """Map the name of each package to the URL in its record, where both are safe to put in a command."""
    urls = {}
    for package in packages:
        if package.record is None or package.record.manifest.problem or package.requirement is None:
            continue
        document = load_json(formats.text_or_empty(package.record.data))
        url = text_at(document, "url") or ""
        if _SAFE_URL.fullmatch(url):
            urls[package.name] = url
    return urls
