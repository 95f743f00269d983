import pytest

from polsweep.errors import InputError
from polsweep.records.run_names import resolve_run


def test_a_run_is_found_by_any_prefix_that_only_it_has(tmp_path):
    runs = tmp_path / "runs"
    for name in ("ab12", "ab34", "c", "cd56"):
        (runs / name).mkdir(parents=True)
    assert [resolve_run(runs / prefix).name for prefix in ("ab1", "ab34", "c", "cd")] == ["ab12", "ab34", "c", "cd56"]
    with pytest.raises(InputError, match="2 runs start with 'a': ab12; ab34"):
        resolve_run(runs / "a")
    for path in (runs / "x", tmp_path / "ru", tmp_path / "other/runs/ab", runs / "ab12/model.pt"):
        assert resolve_run(path) == path
