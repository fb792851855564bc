"""Files that keep a program waiting: a network file system's delay, and a cold page cache."""

import os
import subprocess
from functools import partial

from benchmarks import inputs
from benchmarks.inputs import FLASHINFER
from benchmarks.rows import KERNELSUM, kernelsum, race, row
from benchmarks.timing import Command, medians

# The C library's calls that take a path, each with its result and its other parameters. A mode is
# passed on whether or not the caller gave one, which is harmless.
_CALLS = {
    "open": ("int", "const char *path, int flags, int mode"),
    "open64": ("int", "const char *path, int flags, int mode"),
    "openat64": ("int", "int folder, const char *path, int flags, int mode"),
    "stat64": ("int", "const char *path, void *result"),
    "lstat64": ("int", "const char *path, void *result"),
    "fstatat64": ("int", "int folder, const char *path, void *result, int flags"),
    "opendir": ("void *", "const char *path"),
}
_DELAYED_CALL = """
{result} {name}({parameters}) {{
    static {result} (*real)({parameters});
    if (!real) real = dlsym((void *) -1, "{name}");
    if (path[0] != '/' || strstr(path, "{folder}") == path) usleep(1000);
    return real({arguments});
}}"""
_DECLARATIONS = """
void *dlsym(void *, const char *);
char *strstr(const char *, const char *);
int usleep(unsigned);"""
_JOBS_TO_TRY = (2, 4, 8, 16, 32)
_ENVIRONMENT = ["--allow", "missing:*/cute-dsl/*", "--bytecode", "skip"]


@inputs.stored
def delay_library(folder):
    """A library to preload, which makes each call on a path in the store take a millisecond longer."""
    source = _DECLARATIONS
    for name, (result, parameters) in _CALLS.items():
        arguments = ", ".join(each.split()[-1].lstrip("*") for each in parameters.split(","))
        source += _DELAYED_CALL.format(
            name=name, result=result, parameters=parameters, arguments=arguments, folder=inputs.STORE
        )
    command = ["cc", "-shared", "-fPIC", "-fno-builtin", "-o", folder / "delay.so", "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@inputs.stored
def environment_list(folder):
    """A list of the environment's files for rhash, without the caches, which `--bytecode skip` leaves out."""
    lines = inputs.checksums(inputs.environment()).splitlines(keepends=True)
    (folder / "list.sha256").write_text("".join(line for line in lines if not line.endswith(".pyc\n")))


def slow(rounds):
    delayed = ["env", f"LD_PRELOAD={delay_library() / 'delay.so'}"]
    tree, environment = inputs.unpacked(FLASHINFER), inputs.environment()
    cases = {
        "flashinfer-cubin 0.6.13 unpacked": ([tree], 1, tree, inputs.flat_list(FLASHINFER)),
        "`--env`, 3 GB, `--bytecode skip`": (
            ["--env", environment, *_ENVIRONMENT],
            0,
            environment,
            environment_list(),
        ),
    }
    for work, (words, status, root, listed) in cases.items():
        ours = Command([*delayed, KERNELSUM, "verify", *words], status, "files verified")
        rhash = Command([*delayed, "rhash", "--sha256", "--skip-ok", "-c", listed / "list.sha256"], cwd=root)
        race(f"{work}, slow files", ours, {"rhash -c": rhash}, min(rounds, 3))


def _evict(root):
    """Drop the content of a folder's files from the page cache."""
    for folder, _, names in os.walk(root):
        for name in names:
            with open(os.path.join(folder, name), "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold(rounds):
    tree, environment = inputs.unpacked(FLASHINFER), inputs.environment()
    cases = {
        "flashinfer-cubin 0.6.13 unpacked": ([tree], 1, tree),
        "`--env`, 3 GB, `--bytecode skip`": (["--env", environment, *_ENVIRONMENT], 0, environment),
    }
    os.sync()
    for work, (words, status, root) in cases.items():
        verify = partial(
            kernelsum, "verify", *words, status=status, says="verified", before=partial(_evict, root)
        )
        contenders = [verify(), *(verify("--jobs", str(jobs)) for jobs in _JOBS_TO_TRY)]
        ours, *others = medians(contenders, min(rounds, 3))
        best, jobs = min(zip(others, _JOBS_TO_TRY, strict=True))
        row(f"{work}, cold cache", ours, f"the best, `--jobs {jobs}`", best, contenders[0].peak_bytes)
