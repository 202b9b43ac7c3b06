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
        best, index = _argmax_of_rows(scores)
    return best.reshape(-1, 1), index.reshape(-1, 1)


def _argmax_of_rows(scores: Tensor) -> tuple[Tensor, Tensor]:
    found = torch.empty(*scores.shape[:-1], 1, dtype=torch.int64, device="cpu")
    # NumPy needs a copy of 16-bit or strided scores, which small blocks keep in cache.
    in_place = scores.element_size() > 2 and scores.stride(-2) == scores.shape[-1]
    step = _CACHED_CELLS * (16 if in_place else 1) // scores.shape[-1]
    jobs = [(rows, out, span) for rows, out in _matrices(scores, found.numpy()) for span in spans(len(rows), step)]

    def search(job: tuple[Tensor, np.ndarray, slice]) -> None:
        rows, out, span = job
        to_numpy(rows[span]).argmax(1, out=out[span])

    in_threads(search, jobs, scores.numel() // 4)
    return scores.gather(-1, found), found


def _matrices(scores: Tensor, found: np.ndarray) -> list[tuple[Tensor, np.ndarray]]:
    """The scores as [rows, classes], in parts where joining them would be a large copy, as for ``logits[:, :-1]``."""
    if scores.ndim == 2 or scores.is_contiguous() or scores[0].numel() < _CACHED_CELLS // 8:
        return [(scores.reshape(-1, scores.shape[-1]), found.reshape(-1))]
    return [part for sample, out in zip(scores, found, strict=True) for part in _matrices(sample, out)]


def _argmax_of_planes(scores: Tensor) -> tuple[Tensor, Tensor]:
    """A running maximum over the classes' planes, which reads each once and in order."""
    planes = scores.movedim(-1, 0)
    best = np.empty(planes.shape[1:], to_numpy(scores[:0]).dtype)
    index = np.zeros(best.shape, np.min_scalar_type(len(planes)))
    for span in spans(len(best), _CACHED_ROWS // max(best[:1].size, 1)):
        block, so_far, place = to_numpy(planes[:, span]), best[span], index[span]
        so_far[...], higher = block[0], np.empty(so_far.shape, bool)
        for number, plane in enumerate(block[1:], 1):
            np.greater(plane, so_far, out=higher)
            np.maximum(so_far, plane, out=so_far)
            np.maximum(place, higher.view(np.uint8) * index.dtype.type(number), out=place)
    return torch.from_numpy(best), torch.from_numpy(index).long()
