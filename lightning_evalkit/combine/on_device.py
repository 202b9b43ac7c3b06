"""The steps of a rank table that an accelerator takes itself, so that little but the table reaches the host."""

import math
from typing import Any

import numpy as np
import torch

from lightning_evalkit.combine.columns import BLOCK_CELLS
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.kernels.tensors import moved, to_numpy
from lightning_evalkit.tallies.chunks import Chunk


def lone_column_cuts(chunks: list[Chunk], key_dtype: Any, count_dtype: Any, device: torch.device) -> tuple[Any, Any]:
    """The cuts of one unweighted column, and the positives at or above each."""
    positives = [moved(chunk["keys"], device)[moved(chunk["truth"], device) == 1] for chunk in chunks]
    cuts, hits = torch.cat([keys.to(_in_torch(key_dtype)) for keys in positives]).unique(return_counts=True)
    return to_numpy(cuts), to_numpy(hits.cumsum(0, dtype=_in_torch(count_dtype)))


def pads_little(table: RankTable) -> bool:
    """The device pads every class to the most cuts of any, which one common label among thousands would blow up."""
    return bool(len(table) * np.diff(table.starts).max() <= 4 * len(table.cuts) + BLOCK_CELLS)


def count_on_device(chunks: list[Chunk], table: RankTable, device: torch.device) -> np.ndarray:
    """The table's ``fp``, ``fp_above`` and ``negatives``, end to end.

    Each negative is searched among its class's cuts. None is sorted, and there is no loop over classes.
    """
    width = int(np.diff(table.starts).max()) + 1
    starts, real = (moved(torch.from_numpy(array), device) for array in (table.starts, table.cuts))
    places = torch.arange(len(real), device=device)
    columns = torch.searchsorted(starts, places, right=True) - 1
    places += columns * width - starts[columns]
    cuts = real.new_full((len(table) * width,), math.inf).scatter_(0, places, real).view(-1, width)

    # Cell 2i holds the negatives between cuts i - 1 and i, and cell 2i + 1 those at cut i.
    cells = cuts.new_zeros(len(cuts), 2 * width, dtype=_in_torch(table.fp.dtype))
    for chunk in chunks:
        chunk = {name: moved(values, device) for name, values in chunk.items()}
        keys = chunk["keys"].to(cuts.dtype)
        counted = chunk["truth"] == 0 if "truth" in chunk else ~keys.isnan()
        slots = torch.searchsorted(cuts, keys).clamp_(max=width - 1)
        amounts = chunk["weight"].where(counted, 0) if "weight" in chunk else counted
        cells.scatter_add_(1, 2 * slots + (cuts.gather(1, slots) == keys), amounts.to(cells.dtype))
    running = cells.cumsum(1, dtype=cells.dtype)
    return to_numpy(torch.cat([running.take(2 * places + 1), running.take(2 * places), running[:, -1]]))


def _in_torch(dtype: Any) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)
