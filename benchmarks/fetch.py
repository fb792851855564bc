"""`kernelsum fetch` against `pip download`, from an index on this machine."""

import shutil
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks import inputs
from benchmarks.rows import kernelsum, race
from benchmarks.timing import Command
from kernelsum.formats.record import canonical_name


class _QuietHandler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


def _lay_out_index(folder, wheels):
    """Give each project a folder, whose listing is then its page."""
    for wheel in wheels:
        project = folder / canonical_name(wheel.name.partition("-")[0])
        project.mkdir(parents=True)
        (project / wheel.name).symlink_to(wheel)


def fetch(rounds):
    lock = inputs.locked_wheels() / "requirements.txt"
    wheels = sorted(inputs.locked_wheels().glob("*.whl"))
    size = f"{len(wheels)} wheels, {sum(wheel.stat().st_size for wheel in wheels) / 1e6:,.0f} MB"
    with tempfile.TemporaryDirectory() as scratch:
        index, destination = Path(scratch, "index"), Path(scratch, "wheels")
        _lay_out_index(index, wheels)
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=index)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            index_url = f"--index-url=http://127.0.0.1:{server.server_port}"
            ours = [
                "fetch",
                "--env",
                inputs.environment(),
                "--lock",
                lock,
                "--wheels",
                destination,
                index_url,
            ]
            # pip would also ask the indexes in its configuration.
            pip = ["env", "PIP_CONFIG_FILE=/dev/null", sys.executable, "-m", "pip", "--isolated", "download"]
            pip += ["--disable-pip-version-check", "--no-cache-dir", "--no-deps", index_url]
            pip += ["--requirement", lock, "--dest", destination]
            empty = partial(shutil.rmtree, destination, ignore_errors=True)
            for state, before in (("from a local index", empty), ("all there already", None)):
                peers = {"`pip download`": Command(pip, says="Successfully", before=before)}
                race(f"`fetch`, {size}, {state}", kernelsum(*ours, says="OK:", before=before), peers, rounds)
            server.shutdown()
