"""The values that the searches for causes share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum.core.findings import Cause, Finding
from kernelsum.core.manifest import FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.targets.manifests import PlacedManifest

# For each modified file, the entries that it does not agree with.
Mismatches = Mapping[str, Sequence[FileDigest]]


class Explanation(NamedTuple):
    """The cause of a finding, with the message and the remedy that replace the finding's own."""

    # None where there is more to say of a finding, but no cause that could be waived.
    cause: Cause | None
    message: str
    # Given only where fetching the file again would not help.
    remedy: Remedy | None = None

    def apply_to(self, finding: Finding) -> Finding:
        return finding._replace(cause=self.cause, message=self.message, remedy=self.remedy)


def release_name(placed: PlacedManifest) -> str:
    """Return the name and version of the distribution that a record describes, or else the record's label."""
    provenance = placed.manifest.provenance
    return " ".join(filter(None, (provenance.name, provenance.version))) or placed.label
