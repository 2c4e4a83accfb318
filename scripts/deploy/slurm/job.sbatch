#!/usr/bin/env bash
# One program on one GPU. --mem must hold the program's own RAM and what does not fit on the GPU.
#
#   sbatch job.sbatch python3 train.py
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
set -euo pipefail
: "${1:?usage: sbatch job.sbatch PROGRAM [ARGUMENTS]}"

# Inside srun, so that Slurm's own commands are not preloaded. Some releases of srun do not inherit
# the number of CPUs.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  spillway run --log "spillway-$SLURM_JOB_ID-%p.jsonl" -- "$@"
