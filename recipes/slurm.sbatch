#!/usr/bin/env bash
# One campaign on a Ray cluster that lasts as long as the allocation. With polsweep's environment active:
#   sbatch --nodes=2 --cpus-per-task=16 --gpus-per-node=4 slurm.sbatch job.yaml --out /shared/campaigns/job
# A requeued or resubmitted job resumes. On one node you need none of this: sbatch --wrap 'polsweep run job.yaml'.
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
head=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
address=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$head"):$((20000 + SLURM_JOB_ID % 10000))
cpus=${SLURM_CPUS_PER_TASK:-1}

# This is `ray start`, except that it keeps to the job's memory and asks no cloud metadata address where it is.
node=(python -m polsweep.campaign.execution.node --num-cpus="$cpus" --min-worker-port=0 --max-worker-port=0)
"${node[@]}" --head --node-ip-address="${address%:*}" --port="${address#*:}" \
  --temp-dir="$(mktemp -d /tmp/ray-XXXXXX)" --include-dashboard=false >/dev/null
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes=$others --ntasks=$others --cpus-per-task="$cpus" --exclude="$SLURMD_NODENAME" --no-kill \
    "${node[@]}" --block --address="$address" >/dev/null &
fi

timeout 300 python - "$address" "$SLURM_JOB_NUM_NODES" <<'WAIT'
import sys, time, ray
ray.init(sys.argv[1], logging_level="error")
while len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
WAIT
exec polsweep run "$@" --address "$address"
