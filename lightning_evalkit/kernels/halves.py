"""16-bit floats have so few values that each can have a slot of its own."""

import torch
from torch import Tensor

HALVES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
HALF_VALUES = 1 << 16


def half_slots(values: Tensor) -> Tensor:
    return values.view(torch.uint16).int()


def half_values(slots: Tensor, dtype: torch.dtype) -> Tensor:
    return slots.short().view(dtype)
