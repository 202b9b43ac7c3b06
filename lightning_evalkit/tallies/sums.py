"""Counts, sums and moments, for all the rows or for each group of them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from lightning_evalkit.inputs.batch import Rows
from lightning_evalkit.kernels.adding import column_totals, count_into, group_totals
from lightning_evalkit.kernels.tensors import moved
from lightning_evalkit.tallies.moments import merged_moments, moments_of

MOMENTS = "moments"
NO_KEYS = torch.empty(0, dtype=torch.int64, device="cpu")


@dataclass
class Sums:
    """Named tensors with one entry for each of the sorted ``keys``, or a single entry where there are no keys.

    They are int64 until a weight or a float is added, and float64 from then on.
    """

    keys: Tensor | None = None
    values: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return 1 if self.keys is None else len(self.keys)

    def add(self, name: str, amount: Tensor) -> None:
        known = self.values.get(name)
        if known is None:
            self.values[name] = amount
        else:
            self.values[name] = merged_moments(known, amount) if name == MOMENTS else known + amount

    def aligned(self, keys: Tensor | None) -> "Sums":
        """The same sums over more keys."""
        if keys is None or self.keys is None or len(keys) == len(self.keys):
            return Sums(keys, dict(self.values))
        slots = torch.searchsorted(keys, self.keys)
        grown = {
            name: old.new_zeros(len(keys), *old.shape[1:]).index_copy_(0, slots, old)
            for name, old in self.values.items()
        }
        return Sums(keys, grown)

    def admit(self, keys: Tensor) -> Tensor:
        """Make room for these keys, and give each one's slot. This waits for the device."""
        known = keys[:0] if self.keys is None else self.keys
        union, slots = torch.cat([known, keys]).unique(return_inverse=True)
        self.keys, self.values = union, self.aligned(union).values
        return slots[len(known) :]

    def merge(self, other: "Sums") -> None:
        if other.keys is not None:
            self.admit(other.keys)
        for name, amount in other.aligned(self.keys).values.items():
            self.add(name, amount.clone())

    def to(self, device: torch.device) -> "Sums":
        keys = None if self.keys is None else moved(self.keys, device)
        return Sums(keys, {name: moved(values, device) for name, values in self.values.items()})


@dataclass
class Adder:
    """Adds values of some rows to ``sums``, with the rows' weights, leaving out those that do not count."""

    sums: Sums
    keep: Tensor | None
    weight: Tensor | None
    slots: Tensor | None
    copies: Tensor | None = None  # how many equal rows each stands for; they are its weight too

    @classmethod
    def of(cls, sums: Sums, rows: Rows, by: str | None = None) -> "Adder":
        keep, copies = rows.get("keep"), rows.get("copies")
        weight = rows["weight"].double() if "weight" in rows else copies
        if weight is not None and keep is not None:
            weight = weight.where(keep, 0)
        return cls(sums, keep, weight, None if by is None else sums.admit(rows[by][:, 0]), copies)

    def whole_rows(self) -> "Adder":
        """Where cells have their own masks or weights, a row counts if any cell does, with their mean weight."""
        keep, weight = self.keep, self.weight
        if weight is not None and weight.shape[1] > 1:
            cells = weight.shape[1] if keep is None else keep.expand_as(weight).sum(1, keepdim=True).clamp(min=1)
            weight = weight.sum(1, keepdim=True) / cells
        keep = keep if keep is None or keep.shape[1] == 1 else keep.any(1, True)
        return Adder(self.sums, keep, weight, self.slots, self.copies)

    def count_rows(self, like: Tensor) -> None:
        """Add to ``rows`` and to ``weight``. ``like`` is any of the rows' tensors."""
        if self.keep is None and self.slots is None and self.copies is None:
            rows = like.new_full((1, 1), like.shape[0], dtype=torch.int64)
        else:
            counted = like.new_ones(like.shape[0], 1, dtype=torch.bool) if self.copies is None else self.copies
            rows = Adder(self.sums, self.keep, None, self.slots)._totals(counted)
        self.sums.add("rows", rows)
        self.sums.add(
            "weight", rows if self.weight is None else Adder(self.sums, None, None, self.slots)._totals(self.weight)
        )

    def total(self, name: str, values: Tensor) -> None:
        """Sum each column of bools or numbers."""
        self.sums.add(name, self._totals(values))

    def squares(self, name: str, values: Tensor) -> None:
        if self.keep is None and self.weight is None and self.slots is None and values.shape[1] == 1:
            column = values.flatten()
            self.sums.add(name, column.dot(column).view(1, 1))
        else:
            self.total(name, values * values)

    def mean_of_defined(self, name: str, values: Tensor) -> None:
        """Sum a column that is NaN where it is undefined, and count the rows of both kinds."""
        undefined = values.isnan()
        self.total(name, torch.cat([values.where(~undefined, 0), ~undefined, undefined], 1))

    def count(self, name: str, index: Tensor, size: int) -> None:
        """Count the rows at each ``index``, in place, as the counts may be many more than the rows."""
        weight = self.keep if self.weight is None else self.weight
        totals = self.sums.values.get(name)
        if totals is None:
            totals = index.new_zeros(len(self.sums), size)
        if self.weight is not None and self.weight.is_floating_point():
            totals = totals.double()
        self.sums.values[name] = totals
        index = index if self.slots is None else index + self.slots[:, None] * size
        count_into(totals.view(-1), index.flatten(), None if weight is None else weight.expand_as(index).flatten())

    def moments(self, x: Tensor | None, y: Tensor | None = None, like: Tensor | None = None) -> None:
        """``like`` gives the shape where ``x`` is None."""
        like = x if like is None else like
        assert like is not None
        weight = self._totals(like.new_ones(like.shape[0], 1, dtype=torch.bool)).double().expand(-1, like.shape[1])
        self.sums.add(MOMENTS, moments_of(x, y, weight, self._totals, self.slots))

    def _totals(self, values: Tensor) -> Tensor:
        if self.weight is not None and values.is_floating_point():
            values = (values * self.weight).where(self.weight > 0, 0)  # a row of no weight may hold NaN
        elif self.weight is not None:
            values = values * self.weight
        elif self.keep is not None:
            values = values & self.keep if values.dtype == torch.bool else values.where(self.keep, 0)
        if self.slots is None:
            return column_totals(values)
        return group_totals(values if values.is_floating_point() else values.long(), self.slots, len(self.sums))
