import pytest

from kernelsum.errors import UsageError
from kernelsum.locks import read_lock
from tests.builders import put


@pytest.fixture
def read(tmp_path):
    """Read a lock whose name says nothing of its format."""
    return lambda content: read_lock(str(put(tmp_path, {"lock": content}) / "lock"))


@pytest.fixture
def refusal(read):
    def refuse(content):
        with pytest.raises(UsageError) as caught:
            read(content)
        return str(caught.value)

    return refuse
