#!/usr/bin/env bash
# Fetches from conda-forge what `make dist` links against: FOLDER/sysroot is the old glibc,
# FOLDER/runtime is GCC's static libraries built for it, and FOLDER/include has cpp-httplib.
set -euo pipefail

if [ $# -ne 3 ]; then
  echo "usage: $0 FOLDER GLIBC_VERSION GCC_VERSION" >&2
  exit 2
fi
folder=$1 glibc=$2 gcc=${3%%.*}

if ! command -v micromamba >/dev/null; then
  echo "make dist needs micromamba, to fetch glibc $glibc from conda-forge. make install does not." >&2
  exit 1
fi

rm -rf "$folder"
micromamba create --quiet --yes --no-deps --prefix "$(realpath -m "$folder")" \
  --override-channels --channel conda-forge \
  "sysroot_linux-64=$glibc" "libstdcxx-devel_linux-64=$gcc" "libgcc-devel_linux-64=$gcc" cpp-httplib=0.43
cd "$folder"
ln -s x86_64-conda-linux-gnu/sysroot sysroot
ln -s lib/gcc/x86_64-conda-linux-gnu/"$gcc".* runtime
