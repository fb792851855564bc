"""Time N against 10N of the installations that need the most advice. Linear work gives a ratio of 10."""

from benchmarks.growth import compare_sizes
from tests.builders import distribution, install, put


def damaged_distributions(folder, count):
    for number in range(count):
        put(install(folder, {f"p{number}/a.so": b"1"}, f"p{number}"), {f"p{number}/a.so": b"2"})
    return ["verify", "--env", folder, "--format", "json"], 1


def damaged_target_distributions(folder, count):
    """Half of them share one folder, so pip must reinstall those together."""
    for number in range(count):
        path = f"shared/{number}.so" if number % 2 else f"p{number}/a.so"
        members = distribution({path: b"1", f"p{number}-1.0.dist-info/INSTALLER": b"pip\n"}, f"p{number}")
        put(folder, members | {path: b"2"})
    return ["verify", "--env", folder, "--format", "json"], 1


def _add_version(site, name, version):
    old = distribution({f"{name}/a.so": version.encode()}, name)
    for path, data in old.items():
        if ".dist-info" in path:
            put(site, {path.replace("1.0", version): data.replace(b"-1.0.", f"-{version}.".encode())})


def doubled_distributions(folder, count):
    for number in range(count):
        _add_version(install(folder, {f"p{number}/a.so": b"1"}, f"p{number}"), f"p{number}", "0.9")
    return ["verify", "--env", folder, "--format", "json"], 1


def versions_of_one_distribution(folder, count):
    site = install(folder, {"p/a.so": b"1"}, "p")
    for number in range(count):
        _add_version(site, "p", f"0.{number}")
    return ["verify", "--env", folder, "--format", "json"], 1


def repairs(rounds):
    cases = (
        damaged_distributions,
        damaged_target_distributions,
        doubled_distributions,
        versions_of_one_distribution,
    )
    compare_sizes(dict.fromkeys(cases, 300), rounds)
