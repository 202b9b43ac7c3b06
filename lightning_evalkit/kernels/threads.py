"""Spread NumPy work, which releases the GIL, over as many threads as torch uses."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

WORTH_A_THREAD = 1 << 19


def spans(total: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]


def workers(elements: int) -> int:
    return max(1, min(torch.get_num_threads(), elements // WORTH_A_THREAD))


def in_threads(work: Callable[[Job], Outcome], jobs: Iterable[Job], elements: int) -> list[Outcome]:
    """``map``, in order. ``elements`` is the size of all the jobs together."""
    listed = list(jobs)
    count = min(workers(elements), len(listed))
    if count <= 1:
        return [work(job) for job in listed]

    def work_through(share: slice) -> list[Outcome]:
        return [work(job) for job in listed[share]]

    # A pool for each call: a lasting one would not survive the fork of a DataLoader.
    with ThreadPoolExecutor(count) as pool:
        shares = spans(len(listed), len(listed) // (4 * count))
        return [outcome for share in pool.map(work_through, shares) for outcome in share]
