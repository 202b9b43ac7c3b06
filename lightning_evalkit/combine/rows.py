"""Kept rows across ranks: gathering them, and choosing one of the samples that share an id."""

from collections.abc import Iterator

import numpy as np
import torch

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.inputs.batch import Rows, take
from lightning_evalkit.kernels.hashing import row_hashes
from lightning_evalkit.kernels.tensors import to_numpy
from lightning_evalkit.tallies.chunks import Chunks


def gather_rows(kept: Chunks, ranks: Ranks) -> list[dict[str, np.ndarray]]:
    """Every rank's chunks, on every rank."""
    ours = [{name: to_numpy(values) for name, values in chunk.items()} for chunk in kept.read()]
    return [chunk for chunks in ranks.gather(ours) for chunk in chunks]


def unique_rows(kept: Chunks, ranks: Ranks) -> Iterator[Rows]:
    """This rank's share of the rows, once each id has a single sample. Only ids and checksums travel.

    Samples of one id may differ in their last bits, so the choice goes by content and not by arrival.
    """
    chunks = kept.read()
    parts = [_identities(chunk) for chunk in chunks]
    units, ids, checksums = np.concatenate([np.empty((3, 0), np.int64), *parts], 1)
    units, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    sums = np.zeros(len(units), np.int64)
    np.add.at(sums, unit_of_row, checksums)

    everyone = ranks.gather(np.stack([sums, ids[first]]))
    chosen = _one_for_each_id(*np.concatenate(everyone, 1))
    ours = chosen[sum(part.shape[1] for part in everyone[: ranks.rank]) :]
    for chunk in chunks:
        slots = units.searchsorted(to_numpy(chunk["unit"])[:, 0]).clip(max=max(len(units) - 1, 0))
        if len(units) and (wanted := np.flatnonzero(ours[slots] & _present(chunk))).size:
            yield take(chunk, torch.from_numpy(wanted))


def _one_for_each_id(checksums: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Which samples have their id's lowest checksum. Few ids repeat, so only those are sorted by it."""
    in_order = np.sort(ids)
    chosen = ~np.isin(ids, in_order[1:][in_order[1:] == in_order[:-1]])
    rivals = np.flatnonzero(~chosen)
    rivals = rivals[np.lexsort([checksums[rivals], ids[rivals]])]
    chosen[rivals[np.unique(ids[rivals], return_index=True)[1]]] = True
    return chosen


def _present(chunk: Rows) -> np.ndarray:
    """Masked rows may hold any id, so they take no part."""
    if "keep" not in chunk:
        return np.ones(len(chunk["unit"]), bool)
    flags = [to_numpy(chunk[name]) for name in ("keep", "nan") if name in chunk]
    return np.count_nonzero(np.concatenate(flags, 1), 1) > 0


def _identities(chunk: Rows) -> np.ndarray:
    checksum = np.zeros(len(chunk["unit"]), np.uint64)
    for name in sorted(chunk.keys() - {"unit", "ids", "keep", "nan"}):
        checksum = checksum * np.uint64(3) + row_hashes(to_numpy(chunk[name]))
    columns = [to_numpy(chunk["unit"])[:, 0], to_numpy(chunk["ids"])[:, 0], checksum.view(np.int64)]
    return np.stack(columns)[:, _present(chunk)]
