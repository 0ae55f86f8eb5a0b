"""A run's folder: claiming it, making it a bundle, and passing its weights on."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data.provenance import COLUMNS, INHERITED_FILE, SPLIT_FILE, read_record
from ..errors import UserError
from ..io.atomic import exclusive, write_atomically
from ..io.finding import is_clutter
from ..io.tables import format_table

FORMAT_VERSION = 1
RUN_FILE = "run.json"
# MLflow writes these before a run starts.
TRACKING_FILE = re.compile(r"config_\d+_\d+\.json|mlruns(\.db.*)?")


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(config, dict):
        return {prefix: config}
    parts = (flatten(value, f"{prefix}#{key}" if prefix else key) for key, value in config.items())
    return {key: value for part in parts for key, value in part.items()}


class RunFolder:
    """run.json holds the format version, the settings, a digest of the data, and whether the run has finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: dict[str, Any] = {}

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse anything but an empty folder or an unfinished run with these settings."""
        if not (self.path / RUN_FILE).is_file():
            names = (entry.name for entry in self.path.glob("*"))
            if self.path.is_file() or any(not is_clutter(n) and not TRACKING_FILE.fullmatch(n) for n in names):
                raise UserError(f"{self.path} holds other files. Choose a new or empty --output_dir.")
            return
        try:
            self.record = json.loads((self.path / RUN_FILE).read_bytes())
            version, finished, earlier = (self.record[key] for key in ("format", "finished", "settings"))
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.path} holds a {RUN_FILE} that is not RichSeg's. Choose another folder.") from None
        if version > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer RichSeg. Upgrade to continue it.")
        if finished:
            raise UserError(f"{self.path} holds a finished run. Choose another --output_dir to train again.")
        before, now = flatten(earlier), flatten(dict(settings))
        if changed := [key for key in {**now, **before} if before.get(key) != now.get(key)]:
            shown = "; ".join(f"{key} was {before.get(key)!r}, and is now {now.get(key)!r}" for key in changed[:3])
            raise UserError(
                f"{self.path} holds a run with other settings ({shown}). Choose another --output_dir, or resume with:"
                f"\n  {self.record['resume']}"
            )

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[None]:
        self.check(settings)  # Before the lock too, so that a refused folder gets no lock file.
        with exclusive(self.path / ".lock", self.path):
            self.check(settings)
            yield

    def begin(self, **record: Any) -> None:
        if self.record and self.record["data"] != record["data"]:
            raise UserError(
                f"The images, masks or split differ from those that {self.path} was started with. "
                "Restore them, or choose another --output_dir."
            )
        self.update(**{"format": FORMAT_VERSION, "finished": False, **record, **self.record})

    def update(self, **changes: Any) -> None:
        self.record |= changes
        write_atomically(self.path / RUN_FILE, json.dumps(self.record, indent=2))

    def give_weights_to(self, bundle: Path) -> None:
        """Any weights that are there move aside, with the record of what they have seen."""
        weights = bundle / "models" / "model.pt"
        if weights.exists():
            old = weights.with_name(f"model-{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6:06}.pt")
            if seen_before := read_record(weights):
                write_atomically(old.with_suffix(".csv"), format_table(COLUMNS, seen_before))
            write_atomically(old, weights.read_bytes())
        # The records go first, so that weights are never there without them.
        for name in (INHERITED_FILE, SPLIT_FILE):
            if (self.path / name).exists():
                write_atomically(bundle / name, (self.path / name).read_bytes())
            else:
                (bundle / name).unlink(missing_ok=True)
        write_atomically(weights, (self.path / "models" / "model.pt").read_bytes())
