"""Build a rank table. Ranks exchange their positives, count their own negatives against them, and add the counts."""

from typing import Any

import numpy as np
import torch

from lightning_evalkit.combine.cells import Ordered, View, concatenated
from lightning_evalkit.combine.columns import Columns
from lightning_evalkit.combine.on_device import count_on_device, lone_column_cuts, pads_little
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.sweep import swept_table, worth_sweeping
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.kernels import tensors
from lightning_evalkit.kernels.sorting import column_starts, unpaired
from lightning_evalkit.kernels.threads import in_threads, spans
from lightning_evalkit.tallies.chunks import Chunk

_BLOCK = 1 << 16


def rank_table(chunks: list[Chunk], view: View, count_dtype: Any, ranks: Ranks, device: torch.device) -> RankTable:
    on_host = device.type == "cpu" and tensors.HOST_ROUTE
    alone = ranks.size == 1 and view.placement is None
    if alone and on_host and worth_sweeping(chunks, view.columns):
        return swept_table(chunks, view.columns, view.key_dtype, count_dtype)
    if alone and not on_host and view.columns == 1 and chunks and not any("weight" in chunk for chunk in chunks):
        cuts, tp = lone_column_cuts(chunks, view.key_dtype, count_dtype, device)
    else:
        cuts, tp = _distinct_positives(chunks, view, count_dtype, ranks)
    starts = np.array([0, len(cuts)]) if view.columns == 1 else column_starts(cuts, view.columns)
    keys = cuts if view.columns == 1 else unpaired(cuts)

    counts = np.zeros(2 * len(cuts) + view.columns, count_dtype)
    table = _over(counts, starts, keys, tp)
    if view.placement is None and not on_host and pads_little(table):
        counts = count_on_device(chunks, table, device)
    elif view.placement is None and on_host and view.columns > 1:
        _count_by_column(Columns(chunks, view.columns, view.key_dtype), table)
    else:
        _count_together(Ordered(view.cells(chunks, positive=False), view.columns), cuts, table)
    table = _over(ranks.add(counts), starts, keys, tp)
    return RankTable(starts, keys, tp, table.fp, table.fp_above, table.negatives.astype(np.float64))


def _over(counts: np.ndarray, starts: np.ndarray, cuts: np.ndarray, tp: np.ndarray) -> RankTable:
    """A table whose negatives are views of one array, so that one collective adds them."""
    size = len(cuts)
    return RankTable(starts, cuts, tp, counts[:size], counts[size : 2 * size], counts[2 * size :])


def _distinct_positives(chunks: list[Chunk], view: View, count_dtype: Any, ranks: Ranks) -> tuple[Any, Any]:
    cells = view.cells(chunks, positive=True)
    positives = Ordered(cells if ranks.size == 1 else concatenated(ranks.gather(cells)), view.columns)
    del cells
    keys = positives.keys
    is_last = np.ones(len(keys), bool)
    np.not_equal(keys[:-1], keys[1:], out=is_last[:-1])
    blocks = spans(len(keys), _BLOCK)
    offsets = np.cumsum([0, *(np.count_nonzero(is_last[block]) for block in blocks)])
    cuts, tp = np.empty(offsets[-1], keys.dtype), np.empty(offsets[-1], count_dtype)

    def fill(index: int) -> None:
        last, out = is_last[blocks[index]].nonzero()[0] + blocks[index].start, slice(*offsets[index : index + 2])
        cuts[out] = keys.take(last)
        tp[out] = positives.mass(last + 1, _columns_at(positives.starts, last))

    in_threads(fill, range(len(blocks)), len(keys))
    return cuts, tp


def _columns_at(starts: np.ndarray, positions: Any) -> Any:
    if len(starts) == 2:
        return 0
    positions = np.arange(positions.start, positions.stop) if isinstance(positions, slice) else positions
    return starts.searchsorted(positions, "right") - 1


def _count_together(negatives: Ordered, cuts: np.ndarray, table: RankTable) -> None:
    def count(span: slice) -> None:
        table.fp_above[span], table.fp[span] = negatives.count(cuts[span], _columns_at(table.starts, span))

    in_threads(count, spans(len(cuts), _BLOCK), 4 * len(cuts))
    table.negatives[:] = negatives.totals()


def _count_by_column(columns: Columns, table: RankTable) -> None:
    def count(span: slice) -> None:
        (block, counts), weight = columns.negatives(span), columns.weights(span)
        for offset, column in enumerate(range(span.start, span.stop)):
            cuts, wanted = slice(*table.starts[column : column + 2]), counts[offset]
            table.negatives[column] = (
                np.count_nonzero(wanted) if weight is None else weight[offset].compress(wanted).sum(dtype=np.float64)
            )
            if cuts.stop > cuts.start:
                # Negatives past the loosest cut need no sorting, and for a good model that is most of them.
                near = (wanted & (block[offset] <= table.cuts[cuts.stop - 1])).nonzero()[0]
                negatives = Ordered((block[offset].take(near), None if weight is None else weight[offset].take(near)))
                table.fp_above[cuts], table.fp[cuts] = negatives.count(table.cuts[cuts])

    columns.blockwise(count)
