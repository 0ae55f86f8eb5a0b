#!/usr/bin/env bash
# Set up .venv-label and serve bundles in MONAI Label on 127.0.0.1: monai_label.sh BUNDLE... STUDIES [--port N]
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up_label
exec "$venv/bin/python" -m richseg_monai.label.serve "$@"
