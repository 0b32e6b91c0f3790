import pytest
from support.device import Host
from support.tools import MIB

from cuptiprof.gpu.device import find_device
from cuptiprof.gpu.partition import partitions


@pytest.fixture(scope="session", autouse=True)
def device():
    """The GPU. All SM partitions that tests use in this process are made here, before any profiler starts."""
    found = find_device(None)
    for counts in ([32, None], [16, 64]):
        partitions(found, counts)
    return found


@pytest.fixture
def host():
    with Host(512 * MIB) as program:
        yield program
