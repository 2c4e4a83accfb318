#!/usr/bin/env bash
# Fails unless each file needs only glibc, and only what is public in the given version of it.
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "usage: $0 GLIBC_VERSION FILE..." >&2
  exit 2
fi
oldest=GLIBC_$1
shift

is_allowed() {
  case $1 in
    libc.so.6 | libm.so.6 | libdl.so.2 | libpthread.so.0 | librt.so.1 | ld-linux-x86-64.so.2) ;;
    GLIBC_2.*) printf '%s\n' "$1" "$oldest" | sort --check=quiet --version-sort ;;
    *) return 1 ;;
  esac
}

status=0
for file in "$@"; do
  # Libraries, search paths, and the versions under "Version References".
  needs=$(objdump -p "$file" |
    awk '$1 ~ /^(NEEDED|RPATH|RUNPATH)$/ { print $2 } /^    0x/ && NF == 4 { print $4 }')
  for need in $needs; do
    is_allowed "$need" && continue
    echo "$file needs $need, which ${oldest/GLIBC_/glibc } does not offer" >&2
    status=1
  done
done
exit "$status"
