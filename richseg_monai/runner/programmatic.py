"""Opening a bundle's inference config from Python."""

import logging
import warnings
from pathlib import Path
from typing import Any

from monai.bundle import create_workflow

from ..bundles import bundles_dir


def open_workflow(bundle: Path, **overrides: Any) -> Any:
    """The initialised workflow. Overrides that are None are left out."""
    # The bundle's logging.conf would replace the caller's own logging, so MONAI's notes are muted instead.
    muted_before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            if bundle.parent == bundles_dir():  # These configs are part of the package that is already running.
                warnings.filterwarnings("ignore", "parsing config_file")
            return create_workflow(
                config_file=[str(bundle / "configs" / "inference.json")],
                workflow_type="infer",
                logging_file=False,
                **{key: value for key, value in overrides.items() if value is not None},
            )
    finally:
        logging.disable(muted_before)
