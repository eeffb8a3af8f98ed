#!/usr/bin/env bash
# run_pytest.sh PYTHON FILE...: for Bazel, whose --test_filter becomes pytest's -k.
set -euo pipefail
export PYTHONPATH=$PWD/python/site:$PWD/python/tests:$PWD PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1 OMP_NUM_THREADS=1
exec "$(readlink -f "$1")" -m pytest -c python/tests/pytest.ini \
  --junitxml="$XML_OUTPUT_FILE" -k "${TESTBRIDGE_TEST_ONLY:-}" "${@:2}"
