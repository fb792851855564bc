"""Time an image of many layers as a compressed tar, against the same tar uncompressed."""

import random
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.rows import kernelsum, race
from tests.archives import image, tar
from tests.builders import distribution, put, under

SITE = "usr/local/lib/python3.12/site-packages"
LAYER_COUNT = 120
LAYER_BYTES = 2 << 20


def _layer(number):
    """One distribution, whose library compresses to about half."""
    library = random.Random(number).randbytes(LAYER_BYTES // 2).hex().encode()
    return under(SITE, distribution({f"kernel{number}/ops.so": library}, f"kernel{number}"))


def layers(rounds):
    # `docker save` stores blobs in the order of their digests, which is not that of the layers.
    blobs = sorted(image([_layer(number) for number in range(LAYER_COUNT)], pack="").items())
    with tempfile.TemporaryDirectory(dir=inputs.STORE) as scratch:
        folder = put(Path(scratch), {"image.tar": tar(blobs), "image.tar.gz": tar(blobs, "gz")})
        plain = kernelsum("verify", "--image", folder / "image.tar")
        compressed = kernelsum("verify", "--image", folder / "image.tar.gz")
        work = f"a gzipped image tar, {LAYER_COUNT} layers of {LAYER_BYTES >> 20} MiB"
        race(work, compressed, {"the plain tar": plain}, rounds)
