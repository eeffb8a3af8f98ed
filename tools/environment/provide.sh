#!/usr/bin/env bash
# provide.sh NAME, at the root of the checkout: prints the prefix of python/environments/NAME.yml,
# which it creates if need be. Bazel and the tools call it, so that C++ work needs none of them.
set -euo pipefail
source tools/environment/activate.sh
provide_environment PEERMAP_DEV_PROVIDED "python-$1" "python/environments/$1.yml"
echo "$PEERMAP_DEV_PROVIDED"
