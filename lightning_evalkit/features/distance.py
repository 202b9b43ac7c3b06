"""Székely, Rizzo and Bakirov's distance correlation, as the usual (biased) sample statistic."""

from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from lightning_evalkit.errors import InputError
from lightning_evalkit.features.columns import score_columns
from lightning_evalkit.features.inputs import as_numbers, host_table, standardised
from lightning_evalkit.kernels.progress import progress
from lightning_evalkit.kernels.threads import spans

MOST_JOINT_ROWS = 50_000

_LEAF = 8  # runs this short are compared pair by pair
_BLOCK_CELLS = 1 << 15
_TILE_CELLS = 1 << 20


def distance_correlation(X: Any, y: Any) -> Tensor:
    """The distance correlation of each column with ``y``, in O(n log n) time. A constant scores 0."""
    table = host_table(X)
    rows = len(table)
    target = standardised(as_numbers(y, rows))
    by_target = target.argsort()
    target = target[by_target]
    to_targets = _summed_distances(target)
    target_variance = _covariance(2 * rows * np.square(target).sum(), to_targets, to_targets)

    def score(columns: np.ndarray) -> np.ndarray:
        columns = standardised(columns).take(by_target, 1)
        ranks = columns.argsort()  # of the target, with the rows in each column's order
        x, y = np.take_along_axis(columns, ranks, 1), target.take(ranks)
        to_others = _summed_distances(x)
        # Over all pairs, |dx| |dy| is dx dy with the sign of the discordant pairs turned.
        products = 2 * rows * (x * y).sum(1) - 4 * _discordance(x, y, ranks)
        return _correlation(
            _covariance(products, to_others, to_targets.take(ranks)),
            _covariance(2 * rows * np.square(x).sum(1), to_others, to_others),
            target_variance,
        )

    return score_columns("distance correlation", score, table, cost=8, at_once=_BLOCK_CELLS // rows)


def joint_distance_correlation(X: Any, Y: Any) -> Tensor:
    """One value for all the columns of ``X`` against all those of ``Y``. It takes O(n^2) time."""
    first = host_table(X)
    rows = len(first)
    second = host_table(Y) if np.ndim(Y) == 2 else as_numbers(Y, rows)[:, None]
    if len(second) != rows:
        raise InputError(f"X has {rows} rows and Y has {len(second)}. Pass the same rows of both.")
    if rows > MOST_JOINT_ROWS:
        raise InputError(f"{rows:,} rows are past the limit of {MOST_JOINT_ROWS:,}. Pass a sample of them.")
    # One scale for a whole table, which leaves the value alone and keeps the squares in range.
    first, second = (table - table[:1].astype(np.float64) for table in (first, second))
    first, second = (table / (np.abs(table).max() or 1) for table in (first, second))
    products, a, b = np.zeros(3), np.empty(rows), np.empty(rows)
    for span in progress("distance correlation", spans(rows, _TILE_CELLS // rows)):
        p, q = cdist(first[span], first), cdist(second[span], second)
        products += (p * q).sum(), (p * p).sum(), (q * q).sum()
        a[span], b[span] = p.sum(1), q.sum(1)
    return torch.from_numpy(np.array(_correlation(*_covariance(products, np.stack([a, a, b]), np.stack([b, a, b])))))


def _covariance(products: Any, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """n^2 times the squared distance covariance, from two distance matrices' inner product and their row sums."""
    rows = a.shape[-1]
    return products - 2 * (a * b).sum(-1) / rows + a.sum(-1) * b.sum(-1) / rows**2


def _correlation(covariance: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    scale = np.sqrt(first * second)
    return np.sqrt((covariance / np.where(scale > 0, scale, np.inf)).clip(0, 1))


def _summed_distances(values: np.ndarray) -> np.ndarray:
    """From each sorted value to all the others."""
    rows, running = values.shape[-1], values.cumsum(-1)
    return values * np.arange(2 - rows, rows + 2, 2) - 2 * running + running[..., -1:]


def _discordance(x: np.ndarray, y: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The sum of dx dy over the pairs that x and y put in opposite orders. All three are [columns, rows], by x.

    A stable radix sort on y's rank, highest bit first, swaps each such pair exactly once: when a point with a low bit
    passes the high ones before it in its run. With z = x + iy, one running sum of z gives every passed pair's cross
    terms, as Im(z z') = x y' + x' y. The terms x y follow from how many points were passed.
    """
    columns, rows = x.shape
    levels = ((rows - 1) // _LEAF).bit_length()
    leaf = -(-rows // (1 << levels))
    size = leaf << levels
    # Padding comes last in both orders, so it is never passed, and it makes all the runs of a level equally long.
    positions = np.arange(size)
    z, keys = np.zeros((columns, size), np.complex128), np.tile((positions // leaf).astype(np.int32), (columns, 1))
    z.real[:, :rows], z.imag[:, :rows], keys[:, :rows] = x, y, ranks // leaf
    z.real[:, rows:], z.imag[:, rows:] = x[:, -1:], y.max(1, keepdims=True)
    total = -(z.real * z.imag * positions).sum(1)
    z, keys, spare = z.ravel(), keys.ravel(), np.empty(z.size, np.complex128)
    half = z.size // 2
    steps = np.arange(half)
    for level in reversed(range(levels)):
        is_high = (keys & (1 << level)) != 0
        order = np.concatenate([(~is_high).nonzero()[0], is_high.nonzero()[0]])
        z, spare, keys = z.take(order, out=spare, mode="wrap"), z, keys.take(order)
        run = leaf << level
        low, high = z[:half].reshape(-1, run), z[half:].reshape(-1, run)
        passed = (order[:half] - steps).reshape(-1, run) - steps[::run, None]
        running = np.zeros((len(high), run + 1), np.complex128)
        high.cumsum(1, out=running[:, 1:])
        gaps = low * passed
        gaps -= running.take(passed + np.arange(0, running.size, run + 1)[:, None])
        total += np.einsum("rck,rck->c", *(part.reshape(-1, columns, run) for part in (low, gaps))).imag
    # The loop counted x y twice for the point that passed, and not for the other. Each one's net move evens that out.
    x, y, keys = (part.reshape(-1, columns, leaf).transpose(2, 1, 0).copy() for part in (z.real, z.imag, keys))
    total += (x * y * (keys * leaf + positions[:leaf, None, None])).sum((0, 2))
    for lag in range(1, leaf):
        total += ((x[lag:] - x[:-lag]) * (y[lag:] - y[:-lag])).clip(max=0).sum((0, 2))
    return total
