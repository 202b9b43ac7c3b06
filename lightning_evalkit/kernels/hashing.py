"""A checksum of each row, for choices that must follow content rather than order."""

import numpy as np

_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def row_hashes(values: np.ndarray) -> np.ndarray:
    """uint64, from [rows, columns] of any real dtype. Equal numbers hash alike."""
    bits = (values.astype(np.float64) + 0).view(np.uint64)
    bits = ((bits ^ (bits >> _HALF)) + np.arange(1, bits.shape[1] + 1, dtype=np.uint64) * _MIX) * _MIX
    return (bits ^ (bits >> _HALF)).sum(1)
