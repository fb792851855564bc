"""What an environment's maker and its installers leave without a digest, by exact name and place.

Each entry here is a hole, so one that could hold code is also held to its content.
"""

import json
import re
from collections.abc import Mapping

from kernelsum.core import digests, limits, paths
from kernelsum.formats import record
from kernelsum.targets.environments.site import Site
from kernelsum.targets.target import EXEMPT, PathStatus
from kernelsum.trees.base import Node

# As seen from the prefix. None of it is on Python's path, and the interpreter is not ours to prove.
_SCAFFOLDING = re.compile(
    r"pyvenv\.cfg|\.gitignore|\.lock|\.project|CACHEDIR\.TAG|\.nonadmin|\.messages\.txt"
    r"|(?:bin|Scripts)/(?:(?:python|pypy|\U0001d70bthon)[\d.]*[tw]?(?:\.exe)?|pydoc\.bat|activate_this\.py"
    r"|(?:[Aa]|dea)ctivate(?:\.(?:bat|csh|fish|nu|ps1|xsh))?)"
    r"|conda-meta/(?:history|state|created_at|pinned|frozen|pixi|pixi_env_prefix|\.pixi-environment-fingerprint)"
)
_SEEDS = "(?:pip|setuptools|wheel)"
_SEED_MARKER = re.compile(rf"{_SEEDS}-[\d.]+\.virtualenv")
_SEED_LAUNCHERS = re.compile(r"(?:pip|wheel|easy_install)(?:-?3(?:\.\d+)?)?(?:\.exe)?")
# What an installer adds to a dist-info folder, and what each such file may hold. None is a JSON object.
_BOOKKEEPING = {
    "INSTALLER": re.compile(rb"[\w .+-]{1,64}\r?\n?"),
    "REQUESTED": re.compile(b""),
    "REFER_TO": re.compile(rb"[^\0\n]{1,4096}"),
    **dict.fromkeys(("direct_url.json", "uv_cache.json", "uv_build.json")),
}
_HOOK_LINE = re.compile(rb"import _virtualenv\r?\n?")
# The sha256 of each _virtualenv.py that uv 0.4 to 0.11 and virtualenv 20.16 to 21.5 write.
_KNOWN_HOOKS = {
    "6cf30c56faf2a55228914dbbd17f8088ed371ebb08f5e7fa6fd931f913fcaf1d",
    "c9199315871b11b12df226f890a38e66e63191e1adbfb11a66e6861151b33fca",
    "119e4eb9c1a39e6ffd220840844bd326fa1bd3acf2f1c9fa0612949aedc228a5",
    "0aeb86546345c1d0fada097536e35525714d5cdbcc2d8eb3f9912a955044fcff",
    "0f20351ea7e90039c46d3fabdef991f28b1e3ff33eb13ee6f0d5cd21ea0e8b14",
    "bec6155ff7bfc88f8e79e481f27fd7ee0a3b40eeca9bfeb41f4c4b997b2f8100",
    "02943e192823d75212f206e1f2991ac572119882683a95dfbb7a1b913d7b14b5",
    "e8c426ce260f866254ff35cefedc8b3efbd6d1446d99d7a4cdeb0095f98a8b8f",
    "460589e83387d4dfe5fd84d41c5f6979599f5cd080983d73c832549161c80435",
}
_AT_THE_TOP = ("_virtualenv.py", "_virtualenv.pth", ".lock", "README.txt")


def standings(site: Site, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
    found = {path: standing for path, node in nodes.items() if (standing := _by_place(site, path, node))}
    to_read = [
        path
        for path, node in nodes.items()
        if node is Node.FILE
        and (path in _AT_THE_TOP or _SEED_MARKER.fullmatch(path) or _is_bookkeeping(path))
    ]
    for path, data in site.tree.read(to_read, limits.SIGNATURE_BYTES):
        if isinstance(data, bytes) and (standing := _by_content(site, path, data)):
            found[path] = standing
    return found


def _by_place(site: Site, path: str, node: Node) -> PathStatus | None:
    scheme = site.scheme
    if scheme.has_site and not path.startswith("../"):
        return None
    name = scheme.in_prefix(path)
    if node is Node.FOLDER_LINK:
        return (
            EXEMPT if name == "lib64" and site.tree.real(path) == f"{scheme.prefix.rstrip('/')}/lib" else None
        )
    if node in (Node.FILE, Node.BROKEN_LINK) and _SCAFFOLDING.fullmatch(name):
        return EXEMPT
    is_launcher = paths.parent(path) == scheme.scripts and _SEED_LAUNCHERS.fullmatch(paths.base_name(path))
    if is_launcher and node is Node.FILE and "virtualenv" in scheme.configuration:
        return PathStatus("uncovered", "is a launcher that virtualenv seeds without a digest")
    return None


def _is_bookkeeping(path: str) -> bool:
    info, _, name = path.partition("/")
    return name in _BOOKKEEPING and info.endswith(record.FOLDER_SUFFIX)


def _by_content(site: Site, path: str, data: bytes) -> PathStatus | None:
    maker = min(site.scheme.configuration.keys() & {"uv", "virtualenv"}, default=None)
    if _is_bookkeeping(path):
        shape = _BOOKKEEPING[paths.base_name(path)]
        return EXEMPT if (shape.fullmatch(data) if shape else _is_json_object(data)) else None
    if path == "_virtualenv.pth":
        return EXEMPT if maker and _HOOK_LINE.fullmatch(data) else None
    if path == "_virtualenv.py" and maker:
        is_known = digests.compute("sha256", data.replace(b"\r\n", b"\n")).hex() in _KNOWN_HOOKS
        return (
            EXEMPT
            if is_known
            else PathStatus("uncovered", f"is a start-up hook, but none that {maker} is known to write")
        )
    if path == "README.txt":
        is_pythons = site.tree.node("../os.py") is Node.FILE
        return (
            PathStatus("uncovered", "is the note that Python itself puts in site-packages")
            if is_pythons
            else None
        )
    return EXEMPT if not data and (path == ".lock" or maker == "virtualenv") else None


def _is_json_object(data: bytes) -> bool:
    try:
        return isinstance(json.loads(data), dict)
    except (ValueError, RecursionError):
        return False
