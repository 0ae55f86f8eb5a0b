"""Serve bundles in MONAI Label on 127.0.0.1. Training in the server updates a bundle's weights in place."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ..bundles import find_bundle
from ..errors import UserError, plain_errors
from ..io.atomic import write_atomically
from ..io.scan import FAMILIES

MAIN = "from richseg_monai.label.app import RichSegApp  # noqa: F401\n"
STUDY_SUFFIXES = (*FAMILIES["pillow"], *FAMILIES["tiff"], ".nii.gz", ".nii", ".nrrd", ".mha")


def make_app(folder: Path, bundles: Sequence[str]) -> list[str]:
    """Link the bundles into an app folder, and return their names in it."""
    main = folder / "main.py"
    if main.exists() and main.read_text() != MAIN:
        raise UserError(f"{folder} holds another app. Choose another --app folder.")
    found = {re.sub(r"[^\w.-]", "_", path.name): path for path in (find_bundle(name).resolve() for name in bundles)}
    if len(found) < len(bundles):
        raise UserError("Two of the bundles have the same name. Rename one of their folders.")
    write_atomically(main, MAIN)
    (folder / "model").mkdir(exist_ok=True)
    for name, path in found.items():
        link = folder / "model" / name
        if link.is_symlink():
            link.unlink()
        if link.resolve() != path:
            link.symlink_to(path, target_is_directory=True)
    return list(found)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/monai_label.sh", description=__doc__)
    parser.add_argument("bundles", metavar="BUNDLE", nargs="+", help="a bundle's name or folder")
    parser.add_argument("studies", metavar="STUDIES", type=Path, help="images, with finished masks in labels/final/")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--app", type=Path, default=Path("label-app"), help="the app's folder (default: label-app)")
    arguments = parser.parse_args()
    with plain_errors():
        if not arguments.studies.is_dir():
            raise UserError(f"{arguments.studies} is not a folder. Name the folder that holds the images.")
        names = make_app(arguments.app, arguments.bundles)
    options = ["--app", arguments.app.resolve(), "--studies", arguments.studies.resolve()]
    options += ["--host", "127.0.0.1", "--port", arguments.port, "--conf", "models", ",".join(names)]
    os.environ.setdefault("MONAI_LABEL_DATASTORE_FILE_EXT", json.dumps([f"*{suffix}" for suffix in STUDY_SUFFIXES]))
    # The server starts `torchrun` by name.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])

    from monailabel.config import settings
    from monailabel.main import Main

    # With no origins listed, any web page in the user's browser could read the studies.
    origins = settings.MONAI_LABEL_CORS_ORIGINS or [f"http://127.0.0.1:{arguments.port}"]
    settings.MONAI_LABEL_CORS_ORIGINS = [str(origin).rstrip("/") for origin in origins]
    import_module("monailabel.app")
    settings.MONAI_LABEL_CORS_ORIGINS = []  # The app has taken them, and training processes fail on any.
    sys.argv = ["monailabel", "start_server", *map(str, options)]
    Main().run()


if __name__ == "__main__":
    main()
