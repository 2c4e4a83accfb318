#!/usr/bin/env bash
# One torchrun on each node, and one rank on each GPU.
#
#   sbatch torchrun.sbatch train.py --epochs 3
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=16
#SBATCH --mem=256G
set -euo pipefail
: "${1:?usage: sbatch torchrun.sbatch SCRIPT [ARGUMENTS]}"

ranks=$SLURM_GPUS_ON_NODE
# This script runs on the job's first node. Jobs that share it need different ports.
meeting_point=$(hostname):$((20000 + SLURM_JOB_ID % 10000))

# Each rank gets an equal part of the node's RAM for its pages; a fifth is left for the rest.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" spillway run --host "$((80 / ranks))%" -- \
  torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc_per_node="$ranks" \
  --rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" --rdzv_endpoint="$meeting_point" "$@"
