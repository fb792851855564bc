"""Prove that a GPU-kernel package is exactly what its manifest says."""

# Nothing is imported here, not even `typing`: pytest loads this module on every start, and
# `python -m kernelsum` loads it while the folder under test may still be on sys.path.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from kernelsum.api import (
        assert_installed,
        assert_intact,
        create_manifest,
        diff,
        fetch,
        load_manifest,
        parse_manifest,
        verify,
        verify_installed,
    )
    from kernelsum.downloads import FetchReport
    from kernelsum.errors import (
        IntegrityError,
        KernelsumError,
        LimitError,
        ManifestError,
        TargetError,
        UsageError,
    )
    from kernelsum.model import Diff, FileDigest, Finding, Manifest, Report
    from kernelsum.package import Package, open_package

__version__ = "0.3.0"
__all__ = [
    "Diff",
    "FetchReport",
    "FileDigest",
    "Finding",
    "IntegrityError",
    "KernelsumError",
    "LimitError",
    "Manifest",
    "ManifestError",
    "Package",
    "Report",
    "TargetError",
    "UsageError",
    "assert_installed",
    "assert_intact",
    "create_manifest",
    "diff",
    "fetch",
    "load_manifest",
    "open_package",
    "parse_manifest",
    "verify",
    "verify_installed",
]

# The modules that hold the public names. The quickest to import come first, so that a program which
# only opens a package never imports pydantic.
_PUBLIC_MODULES = ("errors", "package", "model", "api", "downloads")

# Type checkers must not see `__getattr__`, or they would accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a public name when it is first used."""
        from importlib import import_module

        if name in __all__:
            for module_name in _PUBLIC_MODULES:
                module = import_module(f"kernelsum.{module_name}")
                value = getattr(module, name, None)
                # A module may also import an internal type that has a public one's name.
                if getattr(value, "__module__", None) == module.__name__:
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'kernelsum' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
