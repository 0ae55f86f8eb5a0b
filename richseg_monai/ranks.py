"""Working as one of several processes under torchrun. With one process, each of these is trivial."""

import atexit
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

# Other ranks wait this long for the first to check the data, or for a slower one to finish its files.
PATIENCE = timedelta(hours=24)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def launched_with_others() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def join_ranks(device: str | torch.device) -> None:
    device = torch.device(device)
    if "RANK" in os.environ and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)


def from_all[T](value: T) -> list[T]:
    """Every rank's value. All ranks must call it, and it waits for them."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def from_first[T](value: T) -> T:
    return from_all(value)[0]
