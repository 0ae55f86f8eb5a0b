#!/usr/bin/env bash
# Set up .venv and train Rich-U-Net on colonoscopy frames, or on generated pictures if no --dataset_dir is given.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up_main
exec "$venv/bin/python" -m monai.bundle run training --config_file "$root/bundles/rich_unet_cvc/configs/train.json" "$@"
