"""Add up the ranks' sums in one collective."""

from functools import reduce

import numpy as np
import torch

from lightning_evalkit.combine.agreement import Shapes
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.kernels.tensors import CPU
from lightning_evalkit.tallies.moments import merged_moments
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import MOMENTS, Sums

Arrays = dict[str, np.ndarray]


def group_keys(tallies: Tallies, ranks: Ranks) -> tuple[np.ndarray, dict[int, str]]:
    """Every key that any rank has seen, sorted, and the text of those that are strings."""
    ours = tallies.group_sums.to(CPU).keys
    assert ours is not None
    keys, names = zip(*ranks.gather((ours.numpy(), tallies.group_names)), strict=True)
    return np.unique(np.concatenate(keys)), {code: text for each in names for code, text in each.items()}


def add_sums(sums: Sums, shapes: Shapes, ranks: Ranks, keys: np.ndarray | None = None) -> Arrays:
    """A copy on the host. float64 carries the counts too: it holds integers exactly up to 9e15."""
    ours = sums if keys is None else sums.to(CPU).aligned(torch.from_numpy(keys))
    arrays = {name: np.zeros((len(ours), *shape)) for name, shape in shapes.items() if name not in ours.values}
    arrays |= {name: values.cpu().numpy().astype(np.float64) for name, values in ours.values.items()}
    if ranks.size > 1:
        added = [name for name in shapes if name != MOMENTS]
        total = ranks.add(np.concatenate([np.empty(0), *(arrays[name].ravel() for name in added)]))
        parts = np.split(total, np.cumsum([arrays[name].size for name in added], dtype=np.int64))
        arrays |= {name: part.reshape(arrays[name].shape) for name, part in zip(added, parts, strict=False)}
        if MOMENTS in shapes:
            arrays[MOMENTS] = reduce(merged_moments, map(torch.from_numpy, ranks.gather(arrays[MOMENTS]))).numpy()
    return arrays
