"""Sweep a threshold down one column of scores.

The engine sorts the classes apart, so that ranks can share the work, and keeps only the positives' scores. Here all
the rows are at hand, and scikit-learn's thresholds include the negatives', so one sort of both classes serves.
"""

import numpy as np

from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.kernels.sorting import sort_in_place
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.sklearn.arguments import BLOCK

# False positives, true positives and thresholds, from the strictest threshold to the loosest.
Points = tuple[np.ndarray, np.ndarray, np.ndarray]


def counted_table(truth: np.ndarray, scores: np.ndarray) -> RankTable:
    """The rank table of unweighted rows."""
    scores, hits = _falling(scores, truth)
    at = hits.nonzero()[0]
    cuts, tp = scores.take(at), np.arange(1, len(at) + 1, dtype=_count_dtype(hits))
    if (repeated := cuts[1:] == cuts[:-1]).any():
        last = np.append(~repeated, True).nonzero()[0]
        at, cuts, tp = at.take(last), cuts.take(last), tp.take(last)
    # A tie's negatives follow its positives, so they add to fp only where the last positive ties with the next row.
    shared = np.append(scores[1:] == scores[:-1], False).take(at).nonzero()[0]
    at += 1
    fp = fp_above = np.subtract(at, tp, out=at)
    if len(shared):
        fp = fp_above.copy()
        fp[shared] = len(scores) - scores[::-1].searchsorted(cuts[shared]) - tp[shared]
    negatives = np.array([len(hits) - np.count_nonzero(hits)], np.float64)
    return RankTable(np.array([0, len(cuts)]), np.negative(cuts, out=cuts), tp, fp, fp_above, negatives)


def counted_points(truth: np.ndarray, scores: np.ndarray, corners_only: bool) -> Points:
    """The counts at every distinct score, or only where the curve changes its step."""
    scores, hits = _falling(scores, truth)
    tp, moves = hits.astype(_count_dtype(hits)), scores[1:] != scores[:-1]
    tp.cumsum(out=tp, dtype=tp.dtype)
    if corners_only and moves.all():  # every step is one row, so the curve turns where the class changes
        ends = _with_ends(hits[1:-1] != hits[2:], len(hits))
    else:
        ends = np.append(moves, True).nonzero()[0]
        ends = ends[_corners(ends, tp.take(ends))] if corners_only else ends
    tp, thresholds = tp.take(ends), scores.take(ends)
    ends += 1
    ends -= tp
    return ends, tp, thresholds


def _count_dtype(rows: np.ndarray) -> type:
    """At this speed, touching fresh memory is much of the cost."""
    return np.int32 if len(rows) < 2**31 else np.int64


def _falling(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both in falling order of score, with a tie's positives first, at a third of the cost of argsort.

    Magnitudes sort as their bits do. Shifting the sign out makes room for the class, so each sign sorts apart.
    """
    bits = scores.view(f"u{scores.itemsize}")
    packed, split, end = np.empty_like(bits), 0, len(bits)
    magnitude = ~bits.dtype.type(1)
    for span in spans(len(bits), BLOCK):  # scores of 0 or more fill it from the front, the others from the back
        block, below = bits[span] << 1 | ~truth[span], scores[span] < 0
        if count := np.count_nonzero(below):
            packed[end - count : end], block = block.compress(below), block.compress(~below)
        np.bitwise_xor(block, magnitude, out=packed[split : split + len(block)])  # the largest first
        split, end = split + len(block), end - count
    sort_in_place(packed[:split])
    sort_in_place(packed[split:])
    packed[:split] ^= magnitude
    hits = packed.astype(np.uint8) & 1 == 0
    packed >>= 1
    ordered = packed.view(scores.dtype)
    ordered[split:] *= -1
    return ordered, hits


def weighed_points(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray, corners_only: bool) -> Points:
    """The same for weighted rows. A row of no weight gives no threshold."""
    if not weights.all():
        truth, scores, weights = (values.compress(weights > 0) for values in (truth, scores, weights))
    order = np.negative(scores).argsort()
    scores = scores.take(order)
    last = np.append(scores[1:] != scores[:-1], True)
    # Rounding decides which points scikit-learn drops, so add in its order: ties as they came, one row at a time.
    if not last.all():
        order += (last.cumsum() - last) * len(order)
        sort_in_place(order)
        order %= len(order)
    weights, ends = weights.take(order).astype(np.float64, copy=False), last.nonzero()[0]
    gains = weights * truth.take(order)
    fp, tp = (weights - gains).cumsum().take(ends), gains.cumsum().take(ends)
    kept = _corners(fp, tp) if corners_only else slice(None)
    return fp[kept], tp[kept], scores.take(ends[kept])


def _corners(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The points whose step in differs from their step out."""
    across, up = np.diff(first), np.diff(second)
    return _with_ends((across[1:] != across[:-1]) | (up[1:] != up[:-1]), len(first))


def _with_ends(inner: np.ndarray, points: int) -> np.ndarray:
    kept = np.ones(points, bool)
    kept[1:-1] = inner
    return kept.nonzero()[0]
