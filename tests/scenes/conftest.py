import pytest
from typer.testing import CliRunner

from polsweep.cli.scenes import commands


@pytest.fixture
def polsweep(tmp_path, monkeypatch):
    """Runs a scene command in `tmp_path` and returns what it prints. Bad input raises `InputError`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
