"""The `kernelsum fetch` command."""

import os
from argparse import ArgumentParser, Namespace

from kernelsum.cli import terminal
from kernelsum.settings import FetchOptions, GivenOptions, with_config

EXAMPLES = """\
kernelsum fetch --env .venv --lock uv.lock --wheels wheels
kernelsum fetch --image app.tar --lock requirements.txt --wheels wheels
kernelsum fetch --env .venv --dist torch --lock poetry.lock --wheels wheels"""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options. Each defaults to None, so that a configuration can supply it."""
    parser.add_argument("--env", metavar="PATH", help="the environment whose wheels are needed")
    parser.add_argument("--image", metavar="PATH", help="a container image, of any platform")
    parser.add_argument(
        "--dist", action="append", metavar="NAME", help="only this installed distribution (repeatable)"
    )
    parser.add_argument(
        "--lock", action="append", metavar="FILE", help="a lock file with the wheels' hashes (repeatable)"
    )
    parser.add_argument(
        "--wheels",
        action="append",
        metavar="FOLDER",
        help="where to put the wheels; any later folder is only searched (repeatable)",
    )
    parser.add_argument(
        "--index-url",
        metavar="URL",
        help="an index to ask after the lock's own (default: pip's or uv's, else PyPI)",
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="downloads at a time (default: 8)")
    parser.add_argument(
        "--config", metavar="FILE", help="read [tool.kernelsum] from FILE (with no target: ./pyproject.toml)"
    )
    parser.add_argument("-q", "--quiet", action="store_true", default=None, help="print nothing on success")


def run(arguments: Namespace) -> int:
    """Fetch the wheels, print what became of each, and return the exit status."""
    # No other command needs these modules.
    from kernelsum.downloads import fetch
    from kernelsum.targets.environments import layout

    options = {name: value for name, value in vars(arguments).items() if name in FetchOptions.__annotations__}
    settings = fetch.to_settings(with_config(GivenOptions((), options), search=True))
    if not settings.env and not settings.image:
        settings = settings._replace(env=layout.activated_environment(None, os.environ.get("VIRTUAL_ENV")))
    with terminal.progress() as progress:
        report = fetch.fetch(settings._replace(progress=progress))
    if not report.ok or not settings.quiet:
        terminal.show(report.lines())
    return terminal.EXIT_OK if report.ok else terminal.EXIT_FINDINGS
