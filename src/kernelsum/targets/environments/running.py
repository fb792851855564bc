"""Make the targets for `--pid`: the environments of a running process, as that process sees them."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from kernelsum.core import paths
from kernelsum.errors import TargetError
from kernelsum.system.processes import Process
from kernelsum.targets.environments import import_path, layout, mapped, process_exemptions, select
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Installation, Site
from kernelsum.targets.named import TreeOpener
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import FOLDERS

# The options of Python that take a value. The first two also end its options.
_OPTION_WITH_VALUE = re.compile(r"[cmWX]")


class RunningPython:
    """A process, seen as a Python with environments. Making one raises TargetError."""

    def __init__(self, pid: int, context: Context) -> None:
        self._context = context
        self.label = f"process {pid}"
        self._process = Process(pid, context.new_overlap())
        self.open_tree: TreeOpener = context.open_folder
        if not self._process.sees_our_files:
            from kernelsum.trees.rooted import UnpackedTree

            self.open_tree = UnpackedTree(self.label, context.new_overlap(), disk_root=self._process.root).at
        self._root = self.open_tree("/")
        self._flags = ""
        if process_exemptions.is_python(self._process.executable):
            self._flags = _interpreter_flags(self._process.arguments[1:])

    def targets(self) -> list[Target]:
        """Make the targets of the environments, with notes on what shadows them and on what is mapped."""
        context = self._context
        environments = [context.settings.env] if context.settings.env else self._find_environments()
        if context.settings.dist:
            targets = self._named_targets(environments)
        else:
            # A baseline describes one environment. What is mapped from any other is then uncovered.
            if context.settings.manifest:
                environments = environments[:1]
            targets = []
            for environment in environments:
                targets += select.environment_targets(self.open_tree(environment), context)
        targets = import_path.add_shadows(targets, self._import_path())

        sites: set[str] = set()
        for environment in environments:
            sites.update(scheme.site for scheme in layout.schemes_of(self.open_tree(environment)))
        checked = mapped.CheckedSites(targets, sites, is_selection=bool(context.settings.dist))
        return mapped.add_mapped_files(checked, self._process, self._root)

    def require_reachable(self) -> None:
        """Raise TargetError if the files were read through a process that has ended since."""
        if not self._process.sees_our_files:
            self._process.require_reachable()

    def _named_targets(self, environments: Sequence[str]) -> list[Target]:
        """Make the targets for `--dist`. A name is taken from the first environment that has it."""
        context = self._context
        sites = {environment: Installation(self.open_tree(environment)).sites for environment in environments}
        names_by_environment: dict[str, list[str]] = {}
        for name in context.settings.dist:
            holders = [folder for folder in environments if any(site.named(name) for site in sites[folder])]
            # The first environment reports a name that none of them has.
            environment = holders[0] if holders else environments[0]
            names_by_environment.setdefault(environment, []).append(name)
        targets = []
        for environment, names in names_by_environment.items():
            narrowed = context._replace(settings=context.settings._replace(dist=tuple(names)))
            targets += select.environment_targets(self.open_tree(environment), narrowed)
        return targets

    def _import_path(self) -> import_path.ImportPath:
        """Return the import path that follows from the variables and options of the process."""
        process = self._process
        variables = dict(process.variables)
        if "E" in self._flags or "I" in self._flags:
            for name in ("PYTHONPATH", "PYTHONSAFEPATH", "PYTHONNOUSERSITE"):
                variables.pop(name, None)
        if "P" in self._flags or "I" in self._flags:
            variables["PYTHONSAFEPATH"] = "1"
        if not set(self._flags).isdisjoint("sSI"):
            variables["PYTHONNOUSERSITE"] = "1"
        return import_path.from_variables(self.open_tree, variables, process.working_folder, process.user)

    def _find_environments(self) -> list[str]:
        """Return the environment in which Python was started, and then the others that hold mapped files.

        The first counts even if nothing of it is mapped. A library from another environment could otherwise
        win over its own, and pass as that other's installed file.
        """
        holders = self._holders_of_mapped_files()
        prefix = self._prefix_of_command()
        if holders and "S" in self._flags:
            # With -S, Python leaves its own environment off its path.
            folders = holders
        elif prefix:
            folders = [prefix, *holders]
        elif any(self._is_prefix(holder) for holder in holders):
            # The command has been rewritten, and the program may be no more than this environment's base.
            folders = holders
        else:
            folders = [*self._environments_of_program(), *holders]
        environments = [folder for folder in dict.fromkeys(folders) if self._has_distributions(folder)]
        if not environments:
            raise TargetError(
                f"{self.label} has no Python environment: neither its program nor a library that it has "
                "loaded lies in one; check the number, or name the environment with --env"
            )
        return [paths.to_native(folder) for folder in environments]

    def _holders_of_mapped_files(self) -> list[str]:
        """Return the environments whose sites hold mapped files. The one that holds the most comes first."""
        is_site = cache(self._is_site)
        sites: Counter[str] = Counter()
        for file in self._process.code_files:
            # Search from the top down, since a site inside another is a vendored one.
            folders = reversed([folder for folder in paths.ancestors(file.path) if folder])
            site = next(filter(is_site, folders), None)
            if site:
                sites[site] += 1
        environments = []
        for site, _ in sites.most_common():
            prefix = Scheme(self._root.at(site)).prefix
            environments.append(prefix if self._is_prefix(prefix) else site)
        return environments

    def _is_prefix(self, folder: str) -> bool:
        return layout.is_prefix(self._root.at(folder))

    def _is_site(self, folder: str) -> bool:
        # The system's folders are slow to list, so their names must do.
        if process_exemptions.is_system_folder(folder):
            return paths.base_name(folder) in layout.SITE_NAMES
        return layout.is_site(self._root.at(folder))

    def _has_distributions(self, folder: str) -> bool:
        tree = self._root.at(folder)
        if tree.node("") not in FOLDERS:
            return False
        sites = map(Site, layout.schemes_of(tree))
        return any(site.names or site.conda_records for site in sites)

    def _prefix_of_command(self) -> str | None:
        """Return the virtual or conda environment from which the process's program was started."""
        process = self._process
        command = process.arguments[0]
        # A virtual environment's Python is a link, so only the command tells which environment was meant.
        folders = [""] if "/" in command else process.variables.get("PATH", "").split(":")
        for folder in folders:
            program = posixpath.join(process.working_folder, folder, command)
            # A process can rewrite its command, so the command counts only if it leads to the program.
            if self._root.real(program.lstrip("/")) == process.executable:
                prefix = self._root.at(posixpath.dirname(program)).real("..")
                return prefix if self._is_prefix(prefix) else None
        return None

    def _environments_of_program(self) -> list[str]:
        """Return the environment around the program, or else the places where a Python may have its sites."""
        executable = self._process.executable
        prefix = posixpath.dirname(posixpath.dirname(executable))
        if self._is_prefix(prefix):
            return [prefix]
        if not process_exemptions.is_python(executable):
            return []
        name = paths.base_name(executable)
        sites = []
        # The Pythons of Linux distributions keep what pip installs below /usr/local.
        for library in ("local/lib", "local/lib64", "lib", "lib64"):
            for site_name in layout.SITE_NAMES:
                sites.append(self._root.at(posixpath.join(prefix, library, name, site_name)).real(""))
        return sites


def _interpreter_flags(arguments: Sequence[str]) -> str:
    """Return the letters of the options that Python itself was given, such as "I" for -I."""
    flags = ""
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-") or argument == "-" or argument.startswith("--"):
            break
        with_value = _OPTION_WITH_VALUE.search(argument)
        if with_value is None:
            flags += argument[1:]
            continue
        flags += argument[1 : with_value.start()]
        if with_value[0] in "cm":
            break
        if with_value.end() == len(argument):
            next(remaining, None)
    return flags
