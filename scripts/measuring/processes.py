"""Running and timing whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from richseg_monai.bundles import find_bundle

ROOT = Path(__file__).parents[2]
RICHSEG = [sys.executable, "-m", "richseg_monai"]
CONFIG_OF = {"training": "train.json", "inference": "inference.json", "evaluation": "evaluate.json"}


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float
    output: str


def bundle_run(run_id: str, bundle: str | Path, **options: Any) -> list[str]:
    config = find_bundle(bundle) / "configs" / CONFIG_OF[run_id]
    if run_id == "training":  # Generated data has no place in the user's own cache.
        options.setdefault("cache_dir", Path(options["dataset_dir"]).parent / "cache")
    flags = [f"--{key}={value}" for key, value in options.items()]
    return [sys.executable, "-m", "monai.bundle", "run", run_id, f"--config_file={config}", *flags]


def timed(command: Sequence[Any], environment: Mapping[str, str] | None = None, check: bool = True) -> Timing:
    """Wall time from start to exit, and the peak resident memory of the largest process."""
    started = time.perf_counter()
    words, variables = list(map(str, command)), {**os.environ, **(environment or {})}
    with subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status and check:
        sys.exit(f"{' '.join(words)} failed:\n{output[-3000:]}")
    return Timing(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output)


def script(name: str, *arguments: Any) -> list[Any]:
    """The command for one of this folder's own scripts."""
    return [sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments]


def generated(work: Path, kind: str, count: int, depth: int = 0) -> Path:
    """A folder of generated images/ and masks/, made once."""
    folder = work / "inputs" / f"{kind}-{count}-{depth}"
    if not (folder / ".complete").exists():
        timed(script("inputs", kind, folder, count, depth))
    return folder
