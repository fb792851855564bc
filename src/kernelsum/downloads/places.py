"""Where to look for wheels, and how to connect, according to the lock, pip's settings and uv's variables."""

import configparser
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kernelsum.errors import UsageError
from kernelsum.formats.text import decode_text
from kernelsum.locks.model import Indexes, Lock, LockedPackage, is_local, local_path

# Of two sections that set an option, the later one counts.
_PIP_SECTIONS = ("global", "install", "download")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_UV_INDEX_NAME = re.compile(r"^[\w.-]+=")


class Place(NamedTuple):
    """Somewhere that lists files."""

    url: str
    # An index has a page for each project. Any other place lists the files of all its projects together.
    is_index: bool


class Places:
    """The places of one run. No address comes from the environment that the wheels are for."""

    def __init__(self, given_index: str | None, pip_settings: Mapping[str, str], default_index: str) -> None:
        self._given_index = given_index
        self._configured = _uv_indexes().followed_by(_pip_indexes(pip_settings))
        self._default_index = default_index

    def for_package(self, package: LockedPackage, lock: Lock) -> list[Place]:
        """Return the places to look in for a package, in order, if the lock's own URLs do not do.

        The configured index, and failing that the public one, is asked only if nothing names another.
        A private package's name therefore never reaches a public index because its own index is down.
        """
        folder = os.path.dirname(lock.location)
        locked, configured = lock.indexes, self._configured
        index_urls = []
        locked_index = package.index_url or locked.index_url
        if locked_index and not locked.no_index:
            index_urls.append(to_url(locked_index, folder))
        if self._given_index:
            index_urls.append(to_url(self._given_index))
        places = [Place(to_url(link, folder), is_index=False) for link in locked.find_links]
        if not locked.no_index:
            has_main_index = bool(index_urls)
            index_urls += [to_url(url, folder) for url in locked.extra_index_urls]
            if not has_main_index and not any(wheel.location for wheel in package.wheels):
                places += [Place(to_url(link), is_index=False) for link in configured.find_links]
                index_urls += self._configured_index_urls()
        places += [Place(url, is_index=True) for url in index_urls]
        return list(dict.fromkeys(places))

    def _configured_index_urls(self) -> list[str]:
        if self._configured.no_index:
            return []
        main_index = self._configured.index_url or self._default_index
        return [to_url(url) for url in (*self._configured.extra_index_urls, main_index)]

    def urls_with_credentials(self, locks: list[Lock]) -> list[str]:
        """Return the URLs that hold a user's name. Their credentials serve any request to the same host."""
        urls = [self._given_index or ""]
        for indexes in (self._configured, *(lock.indexes for lock in locks)):
            urls += (indexes.index_url, *indexes.extra_index_urls, *indexes.find_links)
        for lock in locks:
            urls += (package.index_url for package in lock.packages)
        expanded_urls = map(_expand_variables, dict.fromkeys(urls))
        return [url for url in expanded_urls if re.match(r"https?://[^/\[]*@[^/]", url)]


def to_url(location: str, folder: str = "") -> str:
    """Return the URL of a location, which may be a path from `folder`, and may hold variables."""
    location = _expand_variables(location)
    if not is_local(location):
        return location
    path = os.path.join(folder, os.path.expanduser(local_path(location)))
    return Path(os.path.abspath(path)).as_uri()


def _expand_variables(text: str) -> str:
    """Replace each `${NAME}` or `$NAME` that is set, since locks keep their passwords in variables."""
    return _VARIABLE.sub(lambda match: os.environ.get(match[1] or match[2], match[0]), text)


def _pip_indexes(settings: Mapping[str, str]) -> Indexes:
    return Indexes(
        index_url=settings.get("index-url", ""),
        extra_index_urls=tuple(settings.get("extra-index-url", "").split()),
        find_links=tuple(settings.get("find-links", "").split()),
        no_index=settings.get("no-index", "").lower() in ("1", "true", "yes", "on"),
    )


def _uv_indexes() -> Indexes:
    """Return the indexes in uv's variables, other than the main one, which `read_pip_settings` ranks."""
    extra_indexes = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    return Indexes(
        extra_index_urls=tuple(_UV_INDEX_NAME.sub("", index) for index in extra_indexes),
        find_links=tuple(filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))),
    )


def read_pip_settings() -> dict[str, str]:
    """Return pip's options by name. Its variables outrank uv's main index, which outranks pip's files."""
    parser = configparser.RawConfigParser(strict=False)
    for location in _pip_files():
        try:
            parser.read_string(decode_text(Path(location).read_bytes()))
        except OSError:
            continue
        except configparser.Error, UnicodeDecodeError:
            # The error would quote the line, which may hold a password.
            raise UsageError(f"pip's configuration {location} is not a valid INI file") from None
    settings = {}
    for section in filter(parser.has_section, _PIP_SECTIONS):
        for name, value in parser.items(section):
            settings[name.replace("_", "-").removeprefix("--")] = value
    uv_index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    if uv_index:
        settings["index-url"] = _UV_INDEX_NAME.sub("", uv_index)
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            settings[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return settings


def _pip_files() -> list[str]:
    """Return pip's configuration files, the weakest first.

    The file in a Python's prefix is left out, since that prefix may be the environment that is checked.
    """
    named_file = os.environ.get("PIP_CONFIG_FILE", "")
    if named_file == os.devnull:
        return []
    if sys.platform == "win32":
        system_files = [os.path.expandvars(r"%ProgramData%\pip\pip.ini")]
        user_files = [r"~\pip\pip.ini", os.path.expandvars(r"%APPDATA%\pip\pip.ini")]
    else:
        system_folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        system_files = [*(f"{folder}/pip/pip.conf" for folder in system_folders), "/etc/pip.conf"]
        user_folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        user_files = ["~/.pip/pip.conf", f"{user_folder}/pip/pip.conf"]
        if sys.platform == "darwin":
            system_files.append("/Library/Application Support/pip/pip.conf")
            user_files.append("~/Library/Application Support/pip/pip.conf")
    if os.path.exists(named_file):
        user_files = [named_file]
    return [os.path.expanduser(location) for location in (*system_files, *user_files)]
