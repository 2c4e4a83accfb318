#!/usr/bin/env bash
# Photographs the top of a log's report page with Chromium, as for the README.
set -euo pipefail

if [ $# -lt 2 ] || [ $# -gt 3 ]; then
  echo "usage: $0 LOG PICTURE.png [HEIGHT]" >&2
  exit 2
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${BUILD:-$(dirname "$0")/../build}/spillway" report "$1" --html "$scratch/page.html" >/dev/null
# Chromium's sandbox does not start as root. The page has no script and loads nothing.
chromium --headless --no-sandbox --disable-gpu --disable-background-networking --hide-scrollbars \
  --user-data-dir="$scratch" --window-size="1140,${3:-1200}" --screenshot="$(realpath "$2")" \
  "file://$scratch/page.html" 2>&1 | tail -n 1
