#!/usr/bin/env bash
# Runs the demo program with half the device memory that it needs. usage: run.sh BUILD
set -euo pipefail

build=${1:?usage: scripts/demo/run.sh BUILD}
budget=128
log=$build/demo/run.jsonl
demo=("$build/demo/demo" "$build/demo/kernels.fatbin")

if ! reason=$("${demo[@]}" 0 2>&1); then
  printf 'No usable GPU was found, so this runs on the simulated driver.\n  (%s)\n' "$reason"
  LD_LIBRARY_PATH=$(realpath "$build/sim")
  export LD_LIBRARY_PATH
fi

command=("$build/spillway" run --vram "${budget}M" --log "$log" -- "${demo[@]}" $((2 * budget)))
printf '\nThe program needs %d MiB and gets %d MiB of the GPU:\n  %s\n\n' \
  $((2 * budget)) "$budget" "${command[*]}"
rm -f "$log"
"${command[@]}"

printf '\nThe first evictions in %s:\n' "$log"
if ! grep -m 5 '"event": *"evict"' "$log"; then
  echo "There are none: the program was not paged." >&2
  exit 1
fi
