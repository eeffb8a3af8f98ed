#!/usr/bin/env bash
# Runs the example, given as the argument, as its comment says to.
set -euo pipefail
PATH=$(dirname "$(readlink -f "$PEERMAP_TEST_DAEMON")"):$PATH
unset PEERMAP_SOCKET
output=$("$PEERMAP_TEST_CLI" run -- "$1")
echo "$output"
[[ $output == "the peer answered 42" ]]
