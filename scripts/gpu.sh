#!/usr/bin/env bash
# The GPU tests, then the benchmark on CUDA, with the current Python and this checkout. Arguments go to the benchmark.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
python -m pytest tests/test_gpu.py
[ $# -gt 0 ] || set -- --only ct training
python scripts/benchmark.py --device cuda "$@"
