"""Write the twelve bundles from the table of tasks, or check that the committed ones match it."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from richseg_monai.bundles import bundles_dir
from richseg_monai.bundles.builder import bundle_files, write_files
from richseg_monai.bundles.tasks import BUNDLES

# What ship_weights.py measured, for the model cards.
SHIPPED = Path(__file__).with_name("shipped_weights.json")


def read_shipped() -> dict[str, Any]:
    return json.loads(SHIPPED.read_bytes())


def build(check: bool = False) -> None:
    shipped = read_shipped()
    files = {
        f"{name}/{path}": content
        for name, (network, task) in BUNDLES.items()
        for path, content in bundle_files(name, network, task, shipped.get(name)).items()
    }
    root = bundles_dir()
    stale = {
        path: content
        for path, content in files.items()
        if not (root / path).is_file() or (root / path).read_text(encoding="utf-8") != content
    }
    if check and stale:
        sys.exit("These differ from the table. Run scripts/build_bundles.py.\n" + "\n".join(stale))
    write_files(root, stale)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file differs")
    build(parser.parse_args().check)
