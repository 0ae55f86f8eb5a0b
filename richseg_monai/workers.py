"""Thread pools whose threads each keep torch to one core.

Whole batches side by side are faster than one batch spread over the cores, and leave no threads spinning
while others read and write. They also give the same numbers whatever the number of cores.
"""

import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

MOST_WORKERS = 16
starting = threading.Lock()


def worker_count() -> int:
    return min(torch.get_num_threads(), MOST_WORKERS)


def single_core_pool(size: int) -> ThreadPoolExecutor:
    ready = threading.Barrier(size + 1)

    def keep_to_one_core() -> None:
        torch.get_num_threads()  # A thread's first call takes up the process's setting, and would undo ours later.
        torch.set_num_threads(1)
        ready.wait()

    pool = ThreadPoolExecutor(size)
    with starting:
        usual = torch.get_num_threads()
        for _ in range(size):
            pool.submit(keep_to_one_core)
        ready.wait()
        torch.set_num_threads(usual)  # The workers' calls also changed the setting for threads yet to start.
    return pool


@functools.cache
def network_pool() -> ThreadPoolExecutor:
    return single_core_pool(worker_count())


if hasattr(os, "register_at_fork"):  # A forked child has none of the threads.
    os.register_at_fork(after_in_child=network_pool.cache_clear)
