"""The progress bar of long jobs."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(label: str, steps: Iterable[Any] | None = None, total: int | None = None, shown: bool = True) -> tqdm:
    """A bar that appears only on a terminal, and only once the job has taken a second."""
    return tqdm(steps, label, total, leave=False, disable=None if shown else True, delay=1)
