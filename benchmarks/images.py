"""Container images, built by umoci with no daemon and no network."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

TAG = "latest"


@cache
def _isolation():
    """Unsharing the network needs root, or a user namespace. The tools are given local paths only."""
    for words in (["unshare", "-n"], ["unshare", "-rn"]):
        if shutil.which("unshare") and subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return words
    return []


def offline(*words, check=True):
    return subprocess.run([*_isolation(), *map(str, words)], check=check, stdout=subprocess.PIPE, text=True)


def oci_image(layout, *layers):
    """Make a gzip OCI folder. Each layer is a folder, and the absolute path that it gets in the image."""
    image = f"{layout}:{TAG}"
    offline("umoci", "init", "--layout", layout)
    offline("umoci", "new", "--image", image)
    for folder, place in layers:
        # umoci would insert a link to a folder as a link.
        folder = Path(folder).resolve()
        step = f"COPY {folder.name} {place}"
        offline(
            "umoci", "insert", "--rootless", "--image", image, "--history.created_by", step, folder, place
        )
    return Path(layout)


def unpack(layout, root, tag=TAG):
    """Whether umoci could unpack the image into the new folder `root`."""
    done = offline("umoci", "raw", "unpack", "--rootless", "--image", f"{layout}:{tag}", root, check=False)
    return done.returncode == 0
