#!/usr/bin/env bash
# Runs a sweep on a Slurm allocation. From an environment that has dgsweep, on a shared disk:
#
#   sbatch cluster/slurm.sbatch SWEEP [--out DIR] [--set KEY=VALUE]...
#
# After preemption, or shortly before its time is up, the job is queued again and trains only what
# the store lacks.
#
#SBATCH --job-name=dgsweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=48G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail
(($#)) || { echo "usage: sbatch slurm.sbatch SWEEP [OPTIONS OF dgsweep run]" >&2; exit 2; }

# A token, a port and a folder of its own keep this Ray apart from any other on these nodes.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_TMPDIR=/tmp/dgsweep-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
free_port() {
  python -c 'import socket; s = socket.socket(); s.bind(("", 0)); print(s.getsockname()[1])'
}
port=$(free_port)
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:$port
cpus=${SLURM_CPUS_PER_TASK:-1}

# Ray finds the GPUs in the CUDA_VISIBLE_DEVICES that Slurm sets.
share=(--num-cpus="$cpus" --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
if ((${SLURM_MEM_PER_NODE:-0})); then
  bytes=$((SLURM_MEM_PER_NODE * 1024 * 1024))
  share+=(--memory=$((bytes * 7 / 10)) --object-store-memory=$((bytes * 2 / 10)))
fi

start_ray() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$cpus" --nodelist="$1" --export=ALL \
    ray start --block "${share[@]}" "${@:2}" &
}

requeue() {
  scontrol requeue "$SLURM_JOB_ID"
  exit 0
}

trap requeue USR1
# Not `ray stop`, which would end your other jobs' Ray too.
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT

as_head=(--head --port="$port" --include-dashboard=false)
# With grpc, Ray insists on serving Ray Client, and ends if its usual port is taken.
if python -c 'import grpc' 2>/dev/null; then
  as_head+=(--ray-client-server-port="$(free_port)")
fi
start_ray "${nodes[0]}" "${as_head[@]}"
head=$!
# The driver joins through the head's node, which writes this file once it is up.
until [[ -s $RAY_TMPDIR/ray/ray_current_cluster ]]; do
  kill -0 "$head" 2>/dev/null || { echo "Ray did not start on ${nodes[0]}" >&2; exit 1; }
  sleep 1
done
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$address"
done

# In the background, because bash handles the signal only while it waits.
dgsweep run "$@" --address "$(<"$RAY_TMPDIR/ray/ray_current_cluster")" &
wait $!
