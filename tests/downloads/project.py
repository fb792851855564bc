"""An environment with its lock, its index and its folder of wheels."""

import os

import kernelsum
from tests.builders import archive, distribution, put, record_text
from tests.downloads.index import lock_text

WHEEL, SDIST = "relu-1.0-py3-none-any.whl", "relu-1.0.tar.gz"
ARM, INTEL, MAC = (f"cp312-cp312-{name}" for name in ("linux_aarch64", "linux_x86_64", "macosx_14_0_arm64"))


def members(tag="py3-none-any", name="relu"):
    files = distribution(name=name)
    info = f"{name}-1.0.dist-info"
    del files[f"{info}/RECORD"]
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nTag: {tag}\n".encode()
    return {**files, f"{info}/RECORD": record_text(files, info).encode()}


class Project:
    """An environment with one distribution, whose wheel the index has."""

    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.wheels = folder / "wheels"
        self.options = {"env": folder / "env", "lock": folder / "lock", "wheels": self.wheels}
        self.words = [f"--{name}={value}" for name, value in self.options.items()]
        self.install()
        index.files = {WHEEL: self.wheel()}

    def install(self, tag="py3-none-any", name="relu"):
        put(self.folder / "env", {"pyvenv.cfg": "home = /usr/bin\n"})
        put(self.folder / "env/lib/python3.12/site-packages", members(tag, name))

    def wheel(self, tag="py3-none-any", name="relu"):
        return archive(self.folder, members(tag, name), "draft").read_bytes()

    def lock(self, lock_format="uv", url=None):
        put(self.folder, {"lock": lock_text(lock_format, self.index.files, url or self.index.url)})

    def fetch(self, **options):
        return kernelsum.fetch(**{**self.options, **options})

    def verify(self, **options):
        return kernelsum.verify(**{**self.options, **options})

    def kept(self):
        return sorted(os.listdir(self.wheels))


def statuses(report):
    return [wheel.status for wheel in report.wheels]
