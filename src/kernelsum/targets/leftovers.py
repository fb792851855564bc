"""What an environment's maker leaves without a digest, known by exact name and place."""

import os
import re

from kernelsum.targets.distributions import Site

_SEEDS = "(?:pip|setuptools|wheel)"
_SEED_FILES = re.compile(rf"{_SEEDS}-[\d.]+(?:\.dist-info/INSTALLER|\.virtualenv)")
_SEED_LAUNCHERS = re.compile(r"(?:bin|Scripts)/(?:pip|wheel|easy_install)(?:-?3(?:\.\d+)?)?(?:\.exe)?")
_HOOK = b"import _virtualenv"


def explain(site: Site, path: str) -> str | None:
    layout = site.layout
    makers = layout.makers & {"uv", "virtualenv"}
    if makers and (path == "_virtualenv.py" or (path == "_virtualenv.pth" and _is_plain_hook(site, path))):
        return f"is the start-up hook that {min(makers)} writes without a digest"
    launcher = path.startswith("../") and _SEED_LAUNCHERS.fullmatch(path.removeprefix(f"{layout.to_prefix}/"))
    if "virtualenv" in makers and (launcher or _SEED_FILES.fullmatch(path)):
        return "is a file that virtualenv seeds without a digest"
    if path == ".lock" and site.is_empty(path):
        return "is the empty lock file that uv leaves"
    if path == "README.txt" and os.path.isfile(os.path.join(layout.site, os.pardir, "os.py")):
        return "is the note that Python itself puts in site-packages"
    return None


def _is_plain_hook(site: Site, path: str) -> bool:
    try:
        return site.tree.head(path, len(_HOOK) + 2) in (_HOOK, _HOOK + b"\n", _HOOK + b"\r\n")
    except OSError:
        return False
