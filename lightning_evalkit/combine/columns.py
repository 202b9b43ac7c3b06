"""The kept scores of a few classes at a time, so that the score matrix is never copied whole."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.kernels.tensors import to_numpy
from lightning_evalkit.kernels.threads import in_threads, spans
from lightning_evalkit.tallies.chunks import Chunk

Outcome = TypeVar("Outcome")

BLOCK_CELLS = 1 << 20


class Columns:
    """Host chunks side by side. Each method gives a new array of [the span's columns, all the rows]."""

    def __init__(self, chunks: list[Chunk], count: int, key_dtype: Any) -> None:
        self.chunks, self.count, self.key_dtype = chunks, count, key_dtype
        self.rows = sum(chunk["keys"].shape[1] for chunk in chunks)
        self.weighted = any("weight" in chunk for chunk in chunks)
        self.multiclass = all("own" in chunk for chunk in chunks)
        self._keys = [c["keys"] if c["keys"].element_size() < 4 else c["keys"].numpy() for c in chunks]
        self._truths = [
            (c["truth"] if "truth" in c else c["keys"].isnan()).numpy() for c in chunks if not self.multiclass
        ]
        one = torch.ones(1, dtype=torch.int8, device="cpu")
        self._weights = [c.get("weight", one).expand_as(c["keys"]).numpy() for c in chunks if self.weighted]

    def blockwise(self, work: Callable[[slice], Outcome]) -> list[Outcome]:
        blocks = spans(self.count, BLOCK_CELLS // self.rows) if self.rows else []
        return in_threads(work, blocks, self.rows * self.count)

    def weights(self, span: slice) -> np.ndarray | None:
        return _joined(self._weights, span) if self.weighted else None

    def negatives(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """The keys, and which of them are those of negatives."""
        keys = _joined(self._keys, span, self.key_dtype)
        return keys, keys == keys if self.multiclass else _joined(self._truths, span) == 0

    def labelled(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """The keys, and a truth of 1, 0 or -1 for each, as a binary chunk has them. No chunk may be a histogram's."""
        keys = _joined(self._keys, span, self.key_dtype)
        if not self.multiclass:
            return keys, _joined(self._truths, span)
        labels, own = self._positives
        truth = labels == np.arange(span.start, span.stop, dtype=labels.dtype)[:, None]
        for column, rows in zip(keys, map(np.flatnonzero, truth), strict=True):
            column[rows] = own.take(rows)
        return keys, truth.view(np.int8) | -np.isnan(own).view(np.int8)

    @cached_property
    def _positives(self) -> list[np.ndarray]:
        return [np.concatenate([to_numpy(chunk[name])[0] for chunk in self.chunks]) for name in ("label", "own")]


def _joined(parts: list[Any], span: slice, dtype: Any = None) -> np.ndarray:
    """16-bit parts are still tensors, so that only this span of them is widened."""
    arrays = [to_numpy(part[span]) if isinstance(part, Tensor) else part[span] for part in parts]
    return np.concatenate(arrays, 1, dtype=dtype)
