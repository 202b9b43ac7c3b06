"""The points of scikit-learn's ROC curve. Its thresholds include the negatives' scores, which a rank table lacks."""

import numpy as np

from lightning_evalkit.kernels.flagged import sort_flagged
from lightning_evalkit.kernels.sorting import sort_in_place
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.sklearn.arguments import BLOCK

# False positives, true positives and thresholds, from the strictest threshold to the loosest.
Points = tuple[np.ndarray, np.ndarray, np.ndarray]


def counted_points(truth: np.ndarray, scores: np.ndarray, corners_only: bool) -> Points:
    """The counts at every distinct score, or only where the curve changes its step."""
    runs = sort_flagged([(-scores, truth)], np.empty(len(scores), scores.dtype))
    keys, hits = (
        np.concatenate([run.keys(run.codes) for run in runs]),
        np.concatenate([run.flags(run.codes) for run in runs]),
    )
    scores, dtype = np.subtract(0, keys, out=keys), np.int32 if len(keys) < 2**31 else np.int64
    last = np.append(scores[1:] != scores[:-1], True)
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
