"""Means and centred second moments of two variables, which merge without losing digits far from the origin."""

from collections.abc import Callable

import torch
from torch import Tensor

# Dimension 1 of a moments tensor, which is [groups, 6, columns].
FIELDS = ("weight", "mean_x", "mean_y", "spread_x", "spread_y", "spread_xy")


def moments_of(
    x: Tensor | None, y: Tensor | None, weight: Tensor, total: Callable[[Tensor], Tensor], slots: Tensor | None
) -> Tensor:
    """The fields of a variable that is None are zero.

    ``weight`` is that of each group, ``total`` gives each group's weighted sum of the rows, and ``slots`` each row's
    group if there are several.
    """
    divisor, zeros = weight.where(weight > 0, 1), torch.zeros_like(weight)

    def less(values: Tensor, mean: Tensor) -> Tensor:
        return values - mean if slots is None else (-mean).index_select(0, slots).add_(values)

    def centred(values: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if values is None:
            return zeros, None
        values = values.double()
        mean = total(values) / divisor
        mean = mean + total(less(values, mean)) / divisor  # so that a constant has no spread at all
        return mean, less(values, mean)

    (mean_x, dx), (mean_y, dy) = centred(x), centred(y)
    spread_xy = zeros if dx is None or dy is None else total(dx * dy)
    spreads = [zeros if gaps is None else total(gaps.mul_(gaps)) for gaps in (dx, dy)]
    fields = weight, mean_x, mean_y, *spreads, spread_xy
    return torch.stack(torch.broadcast_tensors(*fields), 1)  # one column of y may serve all those of x


def merged_moments(first: Tensor, second: Tensor) -> Tensor:
    """Chan, Golub and LeVeque's pairwise update."""
    weight = first[:, :1] + second[:, :1]
    share = second[:, :1] / weight.where(weight > 0, 1)
    gap = second[:, 1:3] - first[:, 1:3]
    products = torch.cat([gap * gap, gap[:, :1] * gap[:, 1:]], 1)
    spreads = first[:, 3:] + second[:, 3:] + products * (first[:, :1] * share)
    return torch.cat([weight, first[:, 1:3] + gap * share, spreads], 1)
