"""The predicted class of each row, whichever way the scores lie in memory."""

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.kernels.tensors import on_host, to_numpy
from lightning_evalkit.kernels.threads import in_threads, spans

_CACHED_CELLS, _CACHED_ROWS = 1 << 18, 1 << 16


def argmax(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The largest score along the last dimension (NaN if there is one) and its lowest index, both as [rows, 1]."""
    if not on_host(scores):
        best, index = scores.max(-1)
    elif scores.stride(-1) != 1 or scores.shape[-1] <= 4:
        best, index = _argmax_of_planes(scores)
    else:
        rows = scores.reshape(-1, scores.shape[-1])
        found = np.empty((len(rows), 1), np.int64)

        def search(span: slice) -> None:
            to_numpy(rows[span]).argmax(1, out=found[span, 0])

        # Small blocks keep a copy in cache, where NumPy needs one: it has no 16-bit search, and no strided one.
        cells = _CACHED_CELLS * (16 if rows.element_size() > 2 and rows.is_contiguous() else 1)
        in_threads(search, spans(len(rows), cells // rows.shape[1]), rows.numel() // 4)
        index = torch.from_numpy(found)
        best = rows.gather(1, index)
    return best.reshape(-1, 1), index.reshape(-1, 1)


def _argmax_of_planes(scores: Tensor) -> tuple[Tensor, Tensor]:
    """A running maximum over the classes' planes, which reads each once and in order."""
    planes = to_numpy(scores.movedim(-1, 0))
    best, index = planes[0].copy(), np.zeros(planes.shape[1:], np.min_scalar_type(len(planes)))
    for span in spans(len(best), _CACHED_ROWS // max(best[:1].size, 1)):
        so_far, place, higher = best[span], index[span], np.empty(best[span].shape, bool)
        for number, plane in enumerate(planes[1:, span], 1):
            np.greater(plane, so_far, out=higher)
            np.maximum(so_far, plane, out=so_far)
            np.maximum(place, higher.view(np.uint8) * index.dtype.type(number), out=place)
    return torch.from_numpy(best), torch.from_numpy(index).long()
