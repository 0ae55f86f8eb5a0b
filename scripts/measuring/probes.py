"""Figures that are taken inside a process. Each prints one line of JSON.

Usage: probes.py inside BUNDLE IN OUT DEVICE | agreement MASKS MASKS | machine DEVICE
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from richseg_monai.io import find_sources, read_scan


def inside(bundle: str, source: str, output: str, device: str) -> dict[str, float]:
    """A folder's seconds a scan without start-up, and the share outside the network: of processor time on a CPU."""
    import torch

    from richseg_monai.runner.programmatic import open_workflow

    workflow = open_workflow(Path(bundle), dataset_dir=source, output_dir=output, device=device)
    inferer, spent = workflow.inferer, []
    over_windows, on_cpu = inferer.over_windows, device == "cpu"
    part_clock, whole_clock = (time.thread_time, time.process_time) if on_cpu else (time.perf_counter,) * 2

    def measured(*arguments: Any) -> Any:
        started = part_clock()
        logits = over_windows(*arguments)
        if not on_cpu:
            torch.cuda.synchronize()
        spent.append(part_clock() - started)
        return logits

    inferer.over_windows = measured
    started, wall = whole_clock(), time.perf_counter()
    workflow.run()
    seconds = (time.perf_counter() - wall) / len(find_sources(Path(source)))
    return {"seconds": seconds, "outside": 1 - sum(spent) / (whole_clock() - started)}


def agreement(first: str, second: str) -> float:
    """The Dice between two folders' masks, pooled, counting a voxel only where the classes match."""
    same = total = 0
    for pair in zip(find_sources(Path(first)), find_sources(Path(second)), strict=True):
        ours, theirs = (read_scan(source).voxels for source in pair)
        if not pair[0].is_volume:
            ours, theirs = ours > 0, theirs > 0
        same += int(np.count_nonzero((ours == theirs) & (ours > 0)))
        total += int(np.count_nonzero(ours)) + int(np.count_nonzero(theirs))
    return 2 * same / total if total else float("nan")


def machine(device: str) -> dict[str, Any]:
    import torch

    from richseg_monai.engines.precision import compute_dtype

    name = torch.cuda.get_device_name() if device == "cuda" else torch.backends.cpu.get_cpu_capability()
    description = f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    return {"description": description, "bfloat16": compute_dtype("auto", torch.device(device)) == torch.bfloat16}


if __name__ == "__main__":
    commands: dict[str, Any] = {"inside": inside, "agreement": agreement, "machine": machine}
    print(json.dumps(commands[sys.argv[1]](*sys.argv[2:])))
