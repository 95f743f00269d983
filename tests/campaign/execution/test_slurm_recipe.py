"""The SLURM recipe with stand-ins for its commands. tests/cluster runs it on a real SLURM."""

import os
import subprocess
from pathlib import Path

# Each stand-in notes its home folder and its arguments, and answers with an address.
STAND_IN = '#!/bin/sh\necho "$HOME $*" >>"$CALLS"\necho "NodeAddr=127.0.0.1"\n'


def test_the_head_and_the_campaign_keep_the_users_home(tmp_path):
    for name in ("python", "ray", "scontrol", "polsweep"):
        (tmp_path / name).write_text(STAND_IN)
    (tmp_path / "mktemp").write_text(f"#!/bin/sh\necho {tmp_path}\n")
    for file in tmp_path.iterdir():
        file.chmod(0o755)
    job = {"SLURMD_NODENAME": "a", "SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1", "HOME": "/home/me"}
    environment = job | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CALLS": str(tmp_path / "calls")}
    subprocess.run(
        ["bash", Path(__file__).parents[3] / "recipes/slurm.sbatch", "job.yaml"], env=environment, check=True
    )
    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    assert any("--head" in call for call in calls) and calls[-1][1:3] == ["run", "job.yaml"]
    assert {call[0] for call in calls} == {"/home/me"}
