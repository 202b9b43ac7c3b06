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
    last, dtype = np.append(scores[1:] != scores[:-1], True), _count_dtype(hits)
    size, filled, found = np.count_nonzero(last), 0, 0
    fp, tp = np.empty(size, dtype), np.empty(size, dtype)
    for span in spans(len(scores), BLOCK):
        running = hits[span].cumsum(dtype=dtype) + dtype(found)
        ends = last[span].nonzero()[0]
        out = slice(filled, filled + len(ends))
        tp[out], scores[out] = running.take(ends), scores[span].take(ends)
        fp[out] = ends + (span.start + 1) - tp[out]
        filled, found = out.stop, running[-1]
    points = fp, tp, scores[:size]
    return _corners(points) if corners_only else points


def _count_dtype(rows: np.ndarray) -> type[np.signedinteger]:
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
        if count := int(np.count_nonzero(below)):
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
    points = (weights - gains).cumsum().take(ends), gains.cumsum().take(ends), scores.take(ends)
    return _corners(points) if corners_only else points


def _corners(points: Points) -> Points:
    """The two ends, and the points whose step in differs from their step out. It moves them up in place."""
    fp, tp, thresholds = points
    kept = np.ones(len(fp), bool)
    for span in spans(len(fp) - 2, BLOCK):
        across, up = (np.diff(counts[span.start : span.stop + 2]) for counts in (fp, tp))
        kept[1:][span] = (across[1:] != across[:-1]) | (up[1:] != up[:-1])
    filled = 0
    for span in spans(len(fp), BLOCK):
        chosen = kept[span].nonzero()[0]
        for values in points:
            values[filled : filled + len(chosen)] = values[span].take(chosen)
        filled += len(chosen)
    return fp[:filled], tp[:filled], thresholds[:filled]
