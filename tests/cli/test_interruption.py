"""Ctrl-C ends a command without a traceback, whatever the interrupted code makes of it."""

import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from campaigns import run_job
from polsweep.cli.interruption import stopping_quietly


def as_compiled_code_does():
    with suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
    raise ValueError("Invalid bounding box")


def in_a_finaliser():
    class Figure:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    Figure()
    for _ in range(500):
        time.sleep(0.01)


@pytest.mark.parametrize("work", [as_compiled_code_does, in_a_finaliser])
def test_an_interruption_in_disguise_stops_quietly(work, capsys):
    before = signal.getsignal(signal.SIGTERM), sys.unraisablehook
    with pytest.raises(SystemExit) as ended, stopping_quietly():
        work()
    assert (ended.value.code, capsys.readouterr().err) == (130, "Stopped.\n")
    assert (signal.getsignal(signal.SIGTERM), sys.unraisablehook) == before


def test_other_errors_pass():
    with pytest.raises(ValueError, match="a fault"), stopping_quietly():
        raise ValueError("a fault")


@pytest.mark.slow
@pytest.mark.parametrize("words", [["report", "out"], ["run", "job.yaml", "--out", "out"]], ids=["report", "run"])
def test_ctrl_c_at_any_moment_of_a_report(tmp_path, words):
    run_job(tmp_path, {"seeds": [0, 1]}, mlflow=True)

    def start():
        return subprocess.Popen(
            [Path(sys.executable).with_name("polsweep"), *words],
            cwd=tmp_path,
            text=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    began = time.monotonic()
    assert start().wait() == 0
    whole, moments, codes = time.monotonic() - began, random.Random(0), []
    for _ in range(10):
        command = start()
        time.sleep(moments.uniform(0.15, 0.9) * whole)
        command.send_signal(signal.SIGINT)
        assert "Traceback" not in (said := command.communicate(timeout=300)[1]), said
        codes.append(command.returncode)
    assert 130 in codes and set(codes) <= {0, 130, -signal.SIGINT}
    assert start().wait() == 0
