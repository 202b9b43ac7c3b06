"""Sort floats together with one flag each, at the cost of sorting the floats alone."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lightning_evalkit.kernels.sorting import sort_in_place
from lightning_evalkit.kernels.threads import spans

_BLOCK = 1 << 16


@dataclass(frozen=True)
class Run:
    """Sorted keys of one sign. A code's lowest bit is 0 if it is flagged, so those come first among equal keys."""

    codes: np.ndarray
    negative: bool

    def keys(self, codes: np.ndarray) -> np.ndarray:
        bits = codes >> 1
        return (np.invert(bits, out=bits) if self.negative else bits).view(f"f{codes.itemsize}")

    @staticmethod
    def flags(codes: np.ndarray) -> np.ndarray:
        return codes.astype(np.uint8) & 1 == 0


def sort_flagged(parts: Iterable[tuple[np.ndarray, np.ndarray]], room: np.ndarray) -> tuple[Run, Run]:
    """The negative keys and then the rest, with their flags, coded in ``room``, which has the keys' dtype.

    Magnitudes sort as their bits do. Shifting the sign out makes room for the flag, so each sign sorts apart.
    """
    codes, split, end = room.view(f"u{room.itemsize}"), 0, len(room)
    for keys, flags in parts:
        for span in spans(len(keys), _BLOCK):
            block = keys[span].astype(room.dtype, copy=False)
            packed, below = block.view(codes.dtype) << 1, block < 0
            packed |= ~flags[span]
            if rest := len(block) - int(np.count_nonzero(below)):
                codes[end - rest : end] = packed if rest == len(block) else packed.compress(~below)
                packed = packed.compress(below)
            np.bitwise_xor(packed, ~codes.dtype.type(1), out=codes[split : split + len(packed)])  # the largest first
            split, end = split + len(packed), end - rest
    runs = Run(codes[:split], negative=True), Run(codes[end:], negative=False)
    for run in runs:
        sort_in_place(run.codes)
    return runs
