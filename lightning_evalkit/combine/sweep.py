"""The rank table of unweighted rows on one process, where one sort of each column spares every search."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lightning_evalkit.combine.columns import Columns
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.kernels.flagged import sort_flagged
from lightning_evalkit.kernels.tensors import to_numpy
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.tallies.chunks import Chunk

_BLOCK = 1 << 16
_LONG_COLUMN, _FEW_CLASSES = 1 << 15, 8

# Keys, and a truth of 1, 0 or -1 for each.
Part = tuple[np.ndarray, np.ndarray]


def worth_sweeping(chunks: list[Chunk], columns: int) -> bool:
    """Short columns would not repay a sweep each, and among many classes the positives are few enough to search."""
    if any("weight" in chunk or ("own" in chunk and columns > _FEW_CLASSES) for chunk in chunks):
        return False
    return columns == 1 or sum(chunk["keys"].shape[1] for chunk in chunks) >= _LONG_COLUMN


def swept_table(chunks: list[Chunk], count: int, key_dtype: Any, count_dtype: Any) -> RankTable:
    if count == 1:
        parts = ((to_numpy(chunk["keys"])[0], chunk["truth"].numpy()[0]) for chunk in chunks)
        return _swept(parts, sum(chunk["keys"].numel() for chunk in chunks), key_dtype, count_dtype)
    columns = Columns(chunks, count, key_dtype)

    def sweep(span: slice) -> RankTable:
        parts = zip(*columns.labelled(span), strict=True)
        return RankTable.joined([_swept([part], columns.rows, key_dtype, count_dtype) for part in parts])

    return RankTable.joined(columns.blockwise(sweep))


def _swept(parts: Iterable[Part], most: int, key_dtype: Any, count_dtype: Any) -> RankTable:
    cuts = np.empty(most, key_dtype)
    runs = sort_flagged(_counted(parts), cuts)
    # The cuts overwrite the codes that have been read. The counts' pages take no memory until they are written.
    tp, fp, fp_above = (np.empty(most, count_dtype) for _ in range(3))
    filled = positives = rows = 0
    for run in runs:
        for span in spans(len(run.codes), _BLOCK):
            at = run.flags(run.codes[span]).nonzero()[0]
            codes, following = run.codes[span].take(at), run.codes[span.start :].take(at + 1, mode="clip")
            is_last = codes != following
            is_last[-1:] |= at[-1:] + span.start + 1 == len(run.codes)
            last = is_last.nonzero()[0]
            out, codes = slice(filled, filled + len(last)), codes.take(last)
            tp[out] = last + (positives + 1)
            fp[out] = fp_above[out] = at.take(last) - last + (rows + span.start - positives)
            # The negatives at a cut come right after its last positive.
            tied = (following.take(last) == codes + 1).nonzero()[0]
            if len(tied):
                fp[out][tied] += _run_lengths(run.codes, at.take(last.take(tied)) + span.start + 1).astype(count_dtype)
            cuts[out] = run.keys(codes)
            filled, positives = out.stop, positives + len(at)
        rows += len(run.codes)
    negatives = np.array([rows - positives], np.float64)
    return RankTable(np.array([0, filled]), cuts[:filled], tp[:filled], fp[:filled], fp_above[:filled], negatives)


def _run_lengths(codes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Most runs of equal codes are of one, so only the others are searched."""
    values, lengths = codes.take(starts), np.ones(len(starts), np.int64)
    longer = (codes.take(starts + 1, mode="clip") == values).nonzero()[0]
    if len(longer):
        first, end = (
            starts[longer[0]],
            starts[longer[-1]] + codes[starts[longer[-1]] :].searchsorted(values[longer[-1]], "right"),
        )
        lengths[longer] = codes[first:end].searchsorted(values.take(longer), "right") + first - starts.take(longer)
    return lengths


def _counted(parts: Iterable[Part]) -> Iterator[Part]:
    for keys, truth in parts:
        if truth.min(initial=0) < 0:
            keys, truth = keys.compress(truth >= 0), truth.compress(truth >= 0)
        yield keys, truth.view(bool)
