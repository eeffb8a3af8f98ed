#!/usr/bin/env bash
# Runs the examples that lie in the folder given. With a launcher's words after it, such as
# `mpirun -n 4`, that starts the halo exchange; without, this script does as torchrun would.
set -euo pipefail
examples=$(readlink -f "$1")
shift
PATH=$(dirname "$(readlink -f "$PEERMAP_TEST_DAEMON")"):$PATH
unset PEERMAP_SOCKET
if [[ -n ${TEST_TMPDIR:-} ]]; then export FAKE_GPU_DIR=$TEST_TMPDIR FAKE_GPU_DEVICES=1; fi

# expect PATTERN... -- COMMAND...
expect() {
  local patterns=() output pattern
  while [[ $1 != -- ]]; do patterns+=("$1") && shift; done
  output=$("$PEERMAP_TEST_CLI" run "$@")
  echo "$output"
  for pattern in "${patterns[@]}"; do grep -qE "$pattern" <<<"$output"; done
}

# shellcheck disable=SC2016
launcher=(bash -c 'for rank in 0 1 2 3; do LOCAL_RANK=$rank LOCAL_WORLD_SIZE=4 "$0" & ranks+=($!); done
                   for rank in "${ranks[@]}"; do wait "$rank" || exit; done')
if (($#)); then launcher=("$@"); fi

expect '^the peer answered 42$' -- "$examples/share"
device=.
if [[ ${PEERMAP_TEST_BACKEND:-} == cuda ]]; then device='[^h]'; fi # Not "host memory".
expect "^4 ranks match the serial result on $device" -- "${launcher[@]}" "$examples/halo"
expect 'wrote 200 frames' 'quick reader saw [1-9]' 'slow reader saw [1-9]' -- "$examples/ring"
expect '^(cuBLAS gave the right product, with 2|the host gave the right product, with 0) copies$' -- \
  "$examples/gemm" ${TEST_TMPDIR:+--host} # cuBLAS cannot run on the fake GPU.
