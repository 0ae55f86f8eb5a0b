"""Progress bars that stay short in a log file."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> Any:
    interval = 0.2 if sys.stderr.isatty() else 20
    quiet = os.environ.get("RANK", "0") != "0"
    return tqdm(items, mininterval=interval, maxinterval=60, dynamic_ncols=True, disable=quiet, **options)
