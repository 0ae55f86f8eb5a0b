#!/usr/bin/env bash
# Set up, then run ruff, mypy and the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cd "$root"
set_up_label
set_up_main
export PATH="$venv/bin:$PATH"
ruff check .
ruff format --check .
mypy
python scripts/build_bundles.py --check
OMP_NUM_THREADS=1 pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
