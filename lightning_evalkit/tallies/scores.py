"""Scores kept for ranking, as chunks or as a histogram.

A score is kept as a *key*: its negative, so that rising keys run from the strictest cut to the loosest.
A chunk has ``keys`` of [columns, rows], and may have ``weight`` and ``group`` of [1 or columns, rows]. It also has:

* ``truth``, int8 like ``keys``: 1 for a positive, 0 for a negative, -1 for a cell that does not count; or
* for multiclass, ``label`` and ``own`` of [1, rows]: each row's class and its key for that class.
  NaN then stands in ``keys`` for the positives and for cells that do not count.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import sigmoid
from lightning_evalkit.inputs.batch import Rows
from lightning_evalkit.kernels.adding import count_into
from lightning_evalkit.kernels.buckets import Buckets
from lightning_evalkit.kernels.halves import HALF_VALUES, HALVES, half_slots, half_values
from lightning_evalkit.kernels.tensors import moved, surely_within, to_numpy, transposed
from lightning_evalkit.tallies.chunks import Chunk, Chunks, size_of

_HALF_NAMES = {dtype: name for name, dtype in HALVES.items()}


def chunk_of(rows: Rows, plan: Plan) -> Chunk:
    score, truth, keep = rows["score"], rows["truth"], rows.get("keep")
    if plan.task == "binary":
        score = torch.cat([score, score], 1) if len(plan.ranked) == 2 else score
        truth = torch.cat([~truth, truth], 1) if len(plan.ranked) == 2 else truth if plan.positive else ~truth
    keys = torch.neg(score.T, out=score.new_empty(score.shape[::-1]))
    if plan.task == "binary" and 1 - plan.score_label in plan.ranked:
        keys[plan.ranked.index(1 - plan.score_label)].neg_()
    chunk: Chunk = {name: transposed(rows[name]) for name in ("weight", "group") if name in rows}
    if "copies" in rows:
        chunk["weight"] = transposed(rows["copies"])
    if plan.task == "multiclass":
        if keep is not None:
            keys.masked_fill_(~keep.T, math.nan)
        chunk |= {"own": keys.gather(0, truth.T), "label": truth.T.int()}
        keys.scatter_(0, truth.T, math.nan)
    else:
        chunk["truth"] = transposed(truth).view(torch.int8)
        if keep is not None:
            chunk["truth"].masked_fill_(~keep.T, -1)
    return {"keys": keys, **chunk}


@lru_cache(8)
def key_bins(bins: int, input_type: str) -> Buckets:
    """The bins of keys. Their edges are even in asinh of the log-odds, so both tails get many."""
    steps = np.linspace(-1, 1, bins + 1)[1:-1]
    edges = 1e-3 * np.sinh(24 * steps) if input_type == "scores" else 4 * np.sinh(3.5 * steps)
    if input_type == "probs":  # the key of the other class is positive
        edges = np.concatenate([-sigmoid(edges[::-1]), [0], sigmoid(edges)])
    return Buckets(torch.from_numpy(np.append(edges, np.inf).astype(np.float32)))


class Scores:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.chunks = Chunks()
        # [columns, keys, negatives or positives], under "bins" or the name of a 16-bit dtype.
        self.histograms: dict[str, Tensor] = {}
        self._foldable = 0

    @property
    def nbytes(self) -> int:
        return self.chunks.nbytes + size_of(self.histograms)

    def has_histogram_for(self, dtype: torch.dtype) -> bool:
        """Whether this is a 16-bit dtype whose scores are now counted rather than kept."""
        return dtype in _HALF_NAMES and ("bins" if self.plan.config.bins else _HALF_NAMES[dtype]) in self.histograms

    def add(self, chunk: Chunk) -> None:
        if self.plan.config.bins:
            chunk = self._binned(chunk)
        kind = self._histogram_for(chunk)
        if kind in self.histograms or kind == "bins":
            self._count(kind, chunk)
            return
        self.chunks.append(chunk)
        if kind:
            self._foldable += size_of(chunk)
            if self._foldable > len(chunk["keys"]) * HALF_VALUES * 16:
                self.histograms[kind] = chunk["keys"].new_zeros(len(chunk["keys"]), HALF_VALUES, 2, dtype=torch.int64)
                self._foldable = 0
                for kept in self.chunks.take():
                    self.add(kept)

    def merge(self, histograms: dict[str, Tensor], chunks: list[Chunk]) -> None:
        for kind, counts in histograms.items():
            known = self.histograms.get(kind)
            self.histograms[kind] = counts.clone() if known is None else known + counts.to(known.device)
        for chunk in chunks:
            self.add(chunk)

    def read(self) -> list[Chunk]:
        """Everything as chunks. A histogram reads as one weighted row for each key and side that occurs."""
        chunks = list(self.chunks.read())
        for kind, counts in self.histograms.items():
            cells = to_numpy(counts.flatten(1))
            used = np.flatnonzero(cells.any(0))
            weight = cells.take(used, 1)
            keys = self._keys_of(kind).index_select(0, torch.from_numpy(used >> 1)).repeat(len(cells), 1)
            truth = np.where(weight == 0, -1, used & 1).astype(np.int8)
            chunks.append({"keys": keys, "truth": torch.from_numpy(truth), "weight": torch.from_numpy(weight)})
        return chunks

    def _histogram_for(self, chunk: Chunk) -> str:
        if "group" in chunk or self.plan.ranks_whole_rows:
            return ""
        if self.plan.config.bins:
            return "bins"
        return _HALF_NAMES.get(chunk["keys"].dtype, "")

    def _keys_of(self, kind: str) -> Tensor:
        if kind == "bins":
            return key_bins(self.plan.config.bins, self.plan.input_type).edges
        return half_values(torch.arange(HALF_VALUES, device="cpu"), HALVES[kind])

    def _slots(self, kind: str, keys: Tensor) -> Tensor:
        return key_bins(self.plan.config.bins, self.plan.input_type).of(keys) if kind == "bins" else half_slots(keys)

    def _binned(self, chunk: Chunk) -> Chunk:
        """Rows of groups stay in chunks, with the keys that the histogram would give them."""
        if "group" not in chunk:
            return chunk
        edges = moved(self._keys_of("bins"), chunk["keys"].device)
        return chunk | {
            name: edges[self._slots("bins", chunk[name])].masked_fill_(chunk[name].isnan(), math.nan)
            for name in chunk.keys() & {"keys", "own"}
        }

    def _count(self, kind: str, chunk: Chunk) -> None:
        keys, weight = chunk["keys"], chunk.get("weight")
        counts = self.histograms.get(kind)
        if counts is None:
            counts = keys.new_zeros(len(keys), len(self._keys_of(kind)), 2, dtype=torch.int64)
        counts = counts.double() if weight is not None and weight.is_floating_point() else counts
        counts = self.histograms[kind] = moved(counts, keys.device)

        def add(keys: Tensor, column: Tensor | None, side: Tensor | int, counted: Tensor | None) -> None:
            index = self._slots(kind, keys).mul_(2).add_(side)
            index = index if column is None else column.long() * counts[0].numel() + index
            amount = counted
            if weight is not None:
                amount = weight.expand_as(keys) if counted is None else weight.where(counted, 0)
            count_into(counts.view(-1), index.flatten(), None if amount is None else amount.flatten())

        columns = torch.arange(len(keys), device=keys.device)[:, None] if len(keys) > 1 else None
        if (truth := chunk.get("truth")) is not None:
            all_count = surely_within(truth, 0, 1)
            add(keys, columns, truth if all_count else truth > 0, None if all_count else truth >= 0)
        else:
            add(keys, columns, 0, ~keys.isnan())
            add(chunk["own"], chunk["label"], 1, ~chunk["own"].isnan())
