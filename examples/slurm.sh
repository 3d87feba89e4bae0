#!/usr/bin/env bash
# Untried. Trains on two nodes of four GPUs: sbatch examples/slurm.sh DATA RUN
# DATA and the Python environment must be on a file system that both nodes see.
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=16
#SBATCH --time=04:00:00 --signal=B:TERM@120
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
head=$(hostname)
one_node=(--nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
resources=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus 4 --block)

srun "${one_node[@]}" --nodelist="$head" ray start --head --port 6379 --include-dashboard=false "${resources[@]}" &
sleep 20
srun "${one_node[@]}" --exclude="$head" ray start --address "$head:6379" "${resources[@]}" &
until ray status --address "$head:6379" | grep -q '/8.0 GPU'; do sleep 5; done

# As the batch script's own process, rlcap gets Slurm's warning and saves while Ray still runs.
exec rlcap train data="$1" out="$2" workers=8 trainer.batch_size=256 ray.address="$head:6379"
