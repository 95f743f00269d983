import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from polsweep.errors import InputError
from polsweep.support.mapped_arrays import allocate, by_reference, release

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the arrays lie in memory")


@dataclass(frozen=True)
class Holder:
    inner: object


def test_another_process_reads_the_one_copy_and_nothing_is_left_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    array = allocate((2**12, 2**10), np.int32)
    array[-1] = 3
    release(array)
    assert array[-1].sum() == 3 * 2**10 and not any(tmp_path.iterdir())
    small = pickle.dumps(by_reference(Holder(Holder(array))).inner.inner)
    assert len(small) < 1000 < array.nbytes < len(pickle.dumps(Holder(array)))
    script = "import pickle, sys; a = pickle.load(sys.stdin.buffer); print(a[-1].sum(), a.flags.writeable)"
    assert subprocess.check_output([sys.executable, "-c", script], input=small).split() == [b"3072", b"False"]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(by_reference(array[-2:, :2]))), array[-2:, :2])


def test_a_full_temporary_folder_is_named(monkeypatch):
    def is_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.posix_fallocate", is_full)
    with pytest.raises(InputError, match=r"1\.0 GiB .* No space left .* TMPDIR"):
        allocate((2**30,), np.uint8)
