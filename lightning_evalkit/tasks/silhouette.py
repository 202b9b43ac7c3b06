"""The exact silhouette, in float64 tiles: working memory grows with the rows, not with their square."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.kernels.hashing import row_hashes
from lightning_evalkit.kernels.progress import progress
from lightning_evalkit.kernels.tensors import unit_vectors
from lightning_evalkit.kernels.threads import spans

_HOST_TILE, _DEVICE_TILE = 1024, 8192


def mean_silhouette(
    points: np.ndarray,
    labels: np.ndarray,
    ranks: Ranks,
    device: torch.device,
    distance: str,
    sample_size: int | None,
    seed: int,
) -> float:
    order = _canonical_order(points, labels, sample_size, seed)
    _, labels, sizes = np.unique(labels[order], return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(order):
        return np.nan
    vectors = torch.from_numpy(points[order]).to(device, torch.float64)
    tiles = _Cosine(vectors) if distance == "cosine" else _Euclidean(vectors)
    tile = _DEVICE_TILE if device.type != "cpu" else _HOST_TILE
    means = _MeanDistances(labels, sizes, device, tile)
    # Alone, a tile serves its rows and its columns. Ranks instead take whole rows of tiles in turn.
    mirrored, ours = ranks.size == 1, range(ranks.rank, len(means.spans), ranks.size)
    pairs = [(row, column) for row in ours for column in range(row * mirrored, len(means.spans))]
    for row, column in progress("silhouette", pairs, shown=ranks.rank == 0):
        means.absorb(row, column, tiles)
        if mirrored and row != column:
            means.absorb(column, row, tiles)
    total = sum(means.silhouettes(means.spans[row]).sum().item() for row in ours)
    return float(ranks.add(np.array([total], np.float64))[0]) / len(order)


def _canonical_order(points: np.ndarray, labels: np.ndarray, sample_size: int | None, seed: int) -> np.ndarray:
    """Rows by cluster. The order and the sample follow from the rows' content, not from how they arrived."""
    order = (row_hashes(points) + row_hashes(labels[:, None])).argsort()
    if sample_size is not None and sample_size < len(order):
        order = order[np.random.default_rng(seed % 2**64).choice(len(order), sample_size, replace=False)]
    return order[labels[order].argsort(kind="stable")]


class _Euclidean:
    def __init__(self, vectors: Tensor) -> None:
        centred = vectors - vectors.mean(0)  # far from the origin, the expansion below would cancel
        squares, ones = centred.square().sum(1, keepdim=True), torch.ones_like(centred[:, :1])
        self.left, self.right = torch.cat([-2 * centred, squares, ones], 1), torch.cat([centred, ones, squares], 1)
        self._last: tuple[Any, Any] = None, None

    def sums(self, rows: slice, columns: slice, members: Tensor) -> Tensor:
        """Each row's distances, summed over the columns of each cluster. A tile's mirror image comes free after it."""
        if self._last[0] == (columns, rows):
            return (members.T @ self._last[1]).T
        tile = (self.left[rows] @ self.right[columns].T).clamp_(min=0).sqrt_()
        self._last = (rows, columns), tile.fill_diagonal_(0) if rows == columns else tile
        return tile @ members


class _Cosine:
    """Cosine distances are linear in the unit vectors, so a tile's sums need no tile."""

    def __init__(self, vectors: Tensor) -> None:
        self.units = unit_vectors(vectors)

    def sums(self, rows: slice, columns: slice, members: Tensor) -> Tensor:
        sums = members.sum(0) - self.units[rows] @ (self.units[columns].T @ members)
        if rows == columns:  # a zero vector is at distance 1 even from itself
            sums -= members * (1 - self.units[rows].square().sum(1, keepdim=True))
        return sums.clamp_(min=0)


class _MeanDistances:
    """Each row's mean distance to its own cluster and to the nearest other. A row must meet the tiles in order."""

    def __init__(self, labels: np.ndarray, sizes: np.ndarray, device: torch.device, tile: int) -> None:
        self.spans = spans(len(labels), tile)
        self.labels, self.sizes = torch.from_numpy(labels).to(device), torch.from_numpy(sizes).to(device, torch.float64)
        self.own, self.carried = self.sizes.new_zeros(2, len(labels))
        self.nearest = torch.full_like(self.own, torch.inf)
        # For each span: its first cluster, and the first that is not complete by its end.
        following = np.append(labels, len(sizes))
        self.clusters = [(labels[span.start], following[span.stop], labels[span.stop - 1] + 1) for span in self.spans]

    def absorb(self, row: int, column: int, tiles: _Euclidean | _Cosine) -> None:
        rows, (first, unfinished, end) = self.spans[row], self.clusters[column]
        clusters = torch.arange(first, end, device=self.labels.device)
        sums = tiles.sums(rows, self.spans[column], (self.labels[self.spans[column], None] == clusters).double())
        sums[:, 0] += self.carried[rows]
        self.carried[rows] = sums[:, -1] if unfinished < end else 0
        if unfinished > first:
            sums, is_own = sums[:, : unfinished - first], self.labels[rows, None] == clusters[: unfinished - first]
            self.own[rows] += (sums * is_own).sum(1)
            others = (sums / self.sizes[first:unfinished]).masked_fill_(is_own, torch.inf)
            self.nearest[rows] = self.nearest[rows].minimum(others.amin(1))

    def silhouettes(self, rows: slice) -> Tensor:
        """A row alone in its cluster scores 0."""
        own, nearest = self.own[rows] / (self.sizes[self.labels[rows]] - 1), self.nearest[rows]
        return ((nearest - own) / own.maximum(nearest)).nan_to_num_(0)
