"""The steps that every task fills in, and those that they share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_evalkit.combine.agreement import Agreement
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.combine.sums import add_sums, group_keys
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.inputs.batch import Layout, Rows, take
from lightning_evalkit.inputs.values import Faults
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import Adder

_COMPLAINTS = {
    "mask": "mask holds {value}. It takes bools, or 0 and 1; fractions belong in sample_weight.",
    "sample_weight": "sample_weight holds {value}. Weights must be finite and not negative.",
}


@dataclass(frozen=True)
class Outcome:
    """A finished evaluation. ``groups`` has one entry for each of ``keys``."""

    overall: Summary
    groups: Summary | None = None
    keys: tuple[int | str, ...] = ()


class Task(ABC):
    keywords = frozenset({"sample_weight", "mask", "group", "ids"})
    fixes_width = False  # whether the first batch settles the number of columns
    subgroup: str | None = "group"

    def __init__(self, plan: Plan, fitted: Threshold | None = None) -> None:
        """``fitted`` is a cut that the threshold rule found on other rows, to be used in place of fitting it here."""
        self.plan, self.fitted = plan, fitted

    @staticmethod
    @abstractmethod
    def default_metrics(input_type: str | None) -> list[str]: ...

    @abstractmethod
    def layout(self, preds: Tensor, target: Tensor, class_dim: int | None) -> Layout:
        """Check shapes and dtypes. ``class_dim`` is what earlier batches settled."""

    @abstractmethod
    def read(self, batch: Rows, faults: Faults) -> Rows:
        """Check values, and reduce a batch to what the tallies need of each row."""

    @abstractmethod
    def add(self, rows: Rows, adder: Adder) -> None:
        """Add to the sums, of all the rows or of each group."""

    def keep(self, rows: Rows, tallies: Tallies) -> None:  # noqa: B027
        """Keep what sums cannot hold."""

    def check(self, batch: Rows) -> None:  # noqa: B027
        """Refuse a batch that lacks a keyword."""

    @property
    def reads_every_cell(self) -> bool:
        """Whether a fold's temporaries are as large as the predictions."""
        return True

    def counts_repeats(self, batch: Rows, tallies: Tallies) -> bool:
        """Whether this batch has one 16-bit score a row, and the tallies need not keep equal rows apart."""
        return False

    def uses_ids(self) -> bool:
        return bool(self.plan.config.dedupe or self.plan.config.keep_mistakes)

    def complaint(self, kind: str, value: float) -> str:
        """The message for a wrong value, with ``{value}`` where that goes."""
        return _COMPLAINTS[kind]

    def tally(self, rows: Rows, tallies: Tallies) -> None:
        self.keep(rows, tallies)
        self.add_all(rows, Adder.of(tallies.sums, rows))
        if self.subgroup in rows:
            if "keep" in rows:  # a row that does not count may hold any key
                present = rows["keep"].any(1)
                rows = take(rows, (present | rows["nan"][:, 0] if "nan" in rows else present).nonzero()[:, 0])
            if len(rows[self.subgroup]):
                self.add_all(rows, Adder.of(tallies.group_sums, rows, self.subgroup))

    def add_all(self, rows: Rows, adder: Adder) -> None:
        whole = adder.whole_rows()
        whole.count_rows(next(iter(rows.values())))
        if "nan" in rows:
            replace(adder, keep=None, weight=adder.copies).total("nan", rows["nan"])
        for spec in self.plan.specs:
            if (values := rows.get(f"value:{spec.name}")) is not None:
                into = adder if values.shape[1] > 1 else whole
                into.total(f"total:{spec.name}", values)
                if values.is_floating_point() and values.shape[1] == 1:  # only such a mean has an interval
                    into.squares(f"squares:{spec.name}", values)
        widths = [values for name, values in rows.items() if name.startswith("value:") and values.shape[1] > 1]
        if widths:
            adder.total("column_weight", torch.ones_like(widths[0], dtype=torch.bool))
        self.add(rows, adder)

    def row_values(self, batch: object) -> Rows:
        """The value of each row formula."""
        values = {f"value:{spec.name}": spec(batch) for spec in self.plan.specs if spec.formula.on == "rows"}
        return {name: value if value.dtype == torch.bool else value.double() for name, value in values.items()}

    def summarise(self, tallies: Tallies, agreed: Agreement, ranks: Ranks) -> Outcome:
        overall = Summary(
            self.plan, 1, add_sums(tallies.sums, agreed.shapes, ranks), agreed.flags, threshold=self.plan.threshold
        )
        if not agreed.group_shapes:
            return Outcome(overall)
        codes, names = group_keys(tallies, ranks)
        sums = add_sums(tallies.group_sums, agreed.group_shapes, ranks, codes)
        groups = Summary(
            self.plan, len(codes), sums, agreed.flags, threshold=self.plan.threshold, extras={"codes": codes}
        )
        keys = tuple(names.get(code, code) for code in codes.tolist())
        return Outcome(overall, groups, keys) if keys else Outcome(overall)
