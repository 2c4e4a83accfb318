#!/usr/bin/env bash
# Several ranks on one machine. Each inherits the library, and has its own budget and log.
#
#   torchrun.sh 4 train.py --epochs 3
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]?$ ]]; then
  echo "usage: $0 RANKS SCRIPT [ARGUMENTS]" >&2
  exit 2
fi
ranks=$1
shift

# Each rank gets an equal part of the RAM for its pages; a fifth is left for the rest.
exec spillway run --host "$((80 / ranks))%" --log 'spillway-%p.jsonl' -- \
  torchrun --standalone --nproc_per_node="$ranks" "$@"
