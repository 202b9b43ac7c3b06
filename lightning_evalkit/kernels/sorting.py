"""Sorting and searching on the host, where NumPy's vectorised sort is some twenty times faster than torch's."""

import numpy as np

from lightning_evalkit.kernels.threads import in_threads, spans, workers

_SEARCH_BLOCK = 2048
_SUM_BLOCK = 1024


def sort_in_place(keys: np.ndarray) -> None:
    parts = [keys]
    while 2 * len(parts) <= workers(len(keys)):
        in_threads(lambda part: part.partition(len(part) // 2), parts, len(keys))
        parts = [half for part in parts for half in np.split(part, [len(part) // 2])]
    in_threads(np.ndarray.sort, parts, len(keys))


def sorted_with(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keys, which hold no NaN, in rising order, and their weights beside them."""
    if keys.dtype.kind != "f" or len(keys) >= 1 << 32 or len(keys) < _SEARCH_BLOCK:
        order = keys.argsort()
        return keys[order], weights[order]
    # Sorting each key with its position in the low bits is several times faster than argsort.
    with np.errstate(over="ignore"):
        packed = _ordered_bits(keys.astype(np.float32, copy=False)).astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(keys), dtype=np.uint32)
    sort_in_place(packed)
    sorted_keys, sorted_weights = np.empty_like(keys), np.empty_like(weights)

    def unpack(span: slice) -> None:
        order, rounded = packed[span] & 0xFFFFFFFF, (packed[span] >> 32).astype(np.int32)
        sorted_keys[span] = _from_ordered_bits(rounded) if keys.dtype == np.float32 else keys.take(order)
        sorted_weights[span] = weights.take(order)

    in_threads(unpack, spans(len(keys), 1 << 16), len(keys))
    if keys.dtype != np.float32:  # only keys that rounded alike can be out of order, and a merge sort is quick on that
        order = sorted_keys.argsort(kind="stable")
        return sorted_keys.take(order), sorted_weights.take(order)
    return sorted_keys, sorted_weights


def _ordered_bits(keys: np.ndarray) -> np.ndarray:
    bits = (keys + np.float32(0)).view(np.int32)  # adding zero turns -0.0 into 0.0
    bits ^= (bits >> 31) & 0x7FFFFFFF
    return bits


def _from_ordered_bits(bits: np.ndarray) -> np.ndarray:
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)


def paired(columns: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """One sortable value for each (column, key), so that a single sort serves any number of columns."""
    if keys.dtype == np.float32:
        return (columns.astype(np.int64) << 32) + _ordered_bits(keys)
    pairs = np.empty(len(keys), np.complex128)  # complex numbers sort by real part, then imaginary
    pairs.real, pairs.imag = columns, keys
    return pairs


def unpaired(pairs: np.ndarray) -> np.ndarray:
    return pairs.imag.copy() if np.iscomplexobj(pairs) else _from_ordered_bits(pairs.astype(np.int32))


def column_starts(pairs: np.ndarray, columns: int) -> np.ndarray:
    """Where each column begins among sorted pairs, and where the last one ends."""
    lowest = np.full(columns + 1, -np.inf, np.float64 if np.iscomplexobj(pairs) else np.float32)
    return pairs.searchsorted(paired(np.arange(columns + 1), lowest))


def bracket(keys: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many sorted keys lie below each sorted cut, and how many at or below it."""
    if len(cuts) <= _SEARCH_BLOCK or not len(keys):
        return keys.searchsorted(cuts), keys.searchsorted(cuts, "right")
    below = _search(keys, cuts)
    # Most ties are of one key, so look at the next keys before searching again.
    through = below + (keys.take(below, mode="clip") == cuts)
    longer = np.flatnonzero(keys.take(through, mode="clip") == cuts)
    through[longer] = _search(keys, cuts[longer], "right")
    return below, through


def _search(keys: np.ndarray, cuts: np.ndarray, side: str = "left") -> np.ndarray:
    """``searchsorted`` for sorted cuts: each block of them searches only its own few keys."""
    found = np.empty(len(cuts), np.int64)
    firsts = [*keys.searchsorted(cuts[::_SEARCH_BLOCK], side).tolist(), len(keys)]  # type: ignore[call-overload]
    for span, first, last in zip(spans(len(cuts), _SEARCH_BLOCK), firsts, firsts[1:], strict=False):
        np.add(keys[first:last].searchsorted(cuts[span], side), first, out=found[span])  # type: ignore[call-overload]
    return found


def running_sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Cumulative sums that begin again at each start. For floats, subtracting offsets would lose small weights."""
    if len(starts) == 2:
        return _long_cumsum(values) if values.dtype.kind == "f" else values.cumsum(dtype=np.int64)
    if values.dtype.kind != "f":
        sums = np.append(0, values.cumsum(dtype=np.int64))
        return sums[1:] - sums[starts[:-1]].repeat(np.diff(starts))
    sums, lengths = np.empty(len(values), np.float64), np.diff(starts)
    size_class = np.frexp(lengths)[1]
    for exponent in np.unique(size_class[lengths > 0]):
        columns = np.flatnonzero(size_class == exponent)
        steps = np.arange(lengths[columns].max())
        positions, real = starts[columns, None] + steps, steps < lengths[columns, None]
        sums[positions[real]] = values.take(positions, mode="clip").cumsum(1, dtype=sums.dtype)[real]
    return sums


def _long_cumsum(values: np.ndarray) -> np.ndarray:
    """In two levels, so that rounding does not build up over millions of terms."""
    sums = np.zeros(-(-len(values) // _SUM_BLOCK) * _SUM_BLOCK, np.float64)
    sums[: len(values)] = values
    blocks = sums.reshape(-1, _SUM_BLOCK)
    blocks.cumsum(1, out=blocks)
    blocks[1:] += blocks[:-1, -1:].cumsum(0)
    return sums[: len(values)]
