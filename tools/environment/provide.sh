#!/usr/bin/env bash
# provide.sh NAME [FILE], at the root of the checkout: prints the prefix of FILE's environment, which
# it creates if need be. FILE is python/environments/NAME.yml by default.
set -euo pipefail
source tools/environment/activate.sh
if (($# == 1)); then name=python-$1; else name=$1; fi
provide_environment PEERMAP_DEV_PROVIDED "$name" "${2:-python/environments/$1.yml}"
echo "$PEERMAP_DEV_PROVIDED"
