import tempfile
from pathlib import Path

import psutil
import pytest

from cluster.testbed import Testbed


@pytest.fixture(scope="session")
def testbed():
    # Ray's API process asks cloud metadata addresses where it is, so it may start only where they cannot be reached.
    if psutil.Process().pid != 1 or any(stats.isup for stats in psutil.net_if_stats().values()):
        pytest.skip("start these with tests/cluster/run")
    with (
        tempfile.TemporaryDirectory(prefix="tb", dir="/tmp", ignore_cleanup_errors=True) as root,
        pytest.MonkeyPatch.context() as patch,
        Testbed(Path(root), patch) as started,
    ):
        yield started
