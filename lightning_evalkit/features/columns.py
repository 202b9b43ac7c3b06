"""Score the columns of a table, in threads and with a progress bar."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.kernels.progress import progress
from lightning_evalkit.kernels.threads import in_threads, spans


def score_columns(
    label: str, score: Callable[[np.ndarray], Any], table: np.ndarray, cost: int, at_once: int = 1
) -> Tensor:
    """``score`` is given [at_once, rows]. ``cost`` is the elements that it works through for each cell."""
    with progress(label, total=table.shape[1]) as bar:

        def work(span: slice) -> Any:
            scores = score(table[:, span].T)
            bar.update(span.stop - span.start)
            return scores

        return torch.from_numpy(np.hstack(in_threads(work, spans(table.shape[1], at_once), cost * table.size)))
