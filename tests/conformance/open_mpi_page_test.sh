#!/usr/bin/env bash
# Each row of the page's table has a step of that name in open_mpi.c, which makes the row's calls.
# shellcheck disable=SC2013,SC2016
set -euo pipefail
walk=tests/conformance/open_mpi.c
rows=0
while IFS='|' read -r _ operation calls _; do
  operation=${operation//[\` ]/}
  for call in $(grep -oE 'peermap_[a-z_]+' <<<"$calls"); do
    tr -s ' \n' ' ' <"$walk" | grep -F "STEP($operation, $call(" >/dev/null ||
      { echo "$walk has no STEP($operation, $call(...))" && exit 1; }
  done
  rows=$((rows + 1))
done < <(grep -E '^\| `[a-z_]+` \| `peermap_' docs/open-mpi.md)
((rows >= 20))
