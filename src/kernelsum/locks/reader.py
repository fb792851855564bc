"""Give a lock to the reader of its format."""

from kernelsum.errors import UsageError
from kernelsum.locks import pipfile, requirements, toml_locks
from kernelsum.locks.content import syntax_of
from kernelsum.locks.files import Files
from kernelsum.locks.model import Lock, LockFormat
from kernelsum.locks.problems import located

_HOW_TO_HASH: dict[LockFormat, str] = {
    "requirements": "`uv pip compile --generate-hashes` or `pip-compile --generate-hashes`",
    "pylock": "`pip lock` or `uv export --format pylock.toml`",
    "uv": "`uv lock`, from an index that gives sha256 hashes",
    "poetry": "`poetry lock`",
    "pdm": "`pdm lock`",
    "pipfile": "`pipenv lock`",
}


def read(location: str) -> Lock:
    files = Files()
    name: LockFormat
    with located(location):
        text = files.text(location)
        syntax = syntax_of(text)
        if syntax == "toml":
            name, packages = toml_locks.read(text, location)
        elif syntax == "json":
            name, packages = "pipfile", pipfile.read(text, location)
        else:
            name, packages = "requirements", requirements.read(text, location, files)
    if not any(package.hashes for package in packages):
        raise UsageError(
            f"the lock {location} has no strong hash of any wheel, so it proves nothing; "
            f"make a hashed lock with {_HOW_TO_HASH[name]}"
        )
    # A package that is in several groups, or has extras, is written once for each.
    return Lock(location, name, tuple(dict.fromkeys(packages)))
