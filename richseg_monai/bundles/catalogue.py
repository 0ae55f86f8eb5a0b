"""Finding bundles by name or folder."""

from pathlib import Path

from ..errors import UserError, nearest_name
from .tasks import BUNDLES

PACKAGE = Path(__file__).parents[1]


def bundles_dir() -> Path:
    """The folder with the twelve bundles: inside an installed package, or beside it in a checkout."""
    installed = PACKAGE / "shipped"
    return installed if installed.is_dir() else PACKAGE.parent / "bundles"


def find_bundle(bundle: str | Path) -> Path:
    if (Path(bundle) / "configs" / "inference.json").is_file():
        return Path(bundle)
    if bundle in BUNDLES:
        return bundles_dir() / bundle
    raise UserError(
        f"{bundle} is neither a bundle's name nor a folder with configs/inference.json. "
        f"Did you mean {nearest_name(str(bundle), list(BUNDLES))}? `richseg list` shows them all."
    )


def find_weights(bundle_or_file: str) -> Path:
    if Path(bundle_or_file).is_file():
        return Path(bundle_or_file)
    weights = find_bundle(bundle_or_file) / "models" / "model.pt"
    if not weights.is_file():
        raise UserError(f"{bundle_or_file} has no weights to start from. Name a trained bundle or a run's folder.")
    return weights
