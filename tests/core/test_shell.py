import os
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from kernelsum.core import shell
from kernelsum.reports.wording import printable

NAMES = st.lists(st.sampled_from([*"a é$`'\"\\\n;*#:[!~", " Run `", "`, then `", "\udcff"]), min_size=1).map(
    "".join
)


@given(NAMES)
def test_a_name_survives_a_report_and_the_shell(name):
    (command,) = map(printable, shell.command_lines([shell.command("printf", "%s", name)]))
    assert subprocess.run(["bash", "-c", command], capture_output=True).stdout == os.fsencode(name)
