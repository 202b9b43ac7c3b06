"""The rank tables that an evaluation needs: by class, pooled, one-vs-one and by row, for all rows or by group."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from lightning_evalkit.combine.agreement import Agreement
from lightning_evalkit.combine.cells import Placement, View
from lightning_evalkit.combine.ranking import rank_table
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.specs import Spec
from lightning_evalkit.kernels.tensors import to_numpy
from lightning_evalkit.tallies.chunks import Chunk


def view_name(spec: Spec) -> str:
    if "balanced" in spec.needs:
        return "balanced"
    return "pooled" if spec.average == "micro" and not spec.at else "classes"


@dataclass(frozen=True)
class Views:
    """With ``groups``, sorted keys, a table has its columns once for each group in turn."""

    chunks: list[Chunk]
    plan: Plan
    agreed: Agreement
    ranks: Ranks
    device: torch.device
    groups: np.ndarray | None = None

    def tables(self) -> dict[str, RankTable]:
        names = {"classes", *(view_name(spec) for spec in self.plan.specs if "ranking" in spec.needs)}
        return {name: getattr(self, name)() for name in sorted(names)}

    def classes(self) -> RankTable:
        return self._table(self.chunks, len(self.plan.ranked), None, self.agreed.count_dtype)

    def pooled(self) -> RankTable:
        """Every class's cells in one column."""
        views, plan = self, self.plan
        if plan.task == "binary" and plan.input_type == "probs":
            # The other class ranks by -p, which is exact, but beside p it must stand as 1 - p.
            shift = (torch.arange(2, device="cpu")[:, None] != plan.score_label).double()
            chunks = [chunk | {"keys": chunk["keys"].cpu() - shift} for chunk in self.chunks]
            views = replace(self, chunks=chunks, agreed=self.agreed._replace(wide=True))
        return views._table(
            views.chunks, 1, lambda _, classes, rows: self._averaged(classes, 0), self.agreed.count_dtype
        )

    def balanced(self) -> RankTable:
        """Each negative weighs one over its class's total. A class's AUROC is then its one-vs-one mean."""
        classes = self.plan.columns
        totals = np.zeros(self._group_count * classes)
        slots = [self._slots(chunk) * classes + to_numpy(chunk["label"])[0] for chunk in self.chunks]
        weights = [to_numpy(chunk.get("weight", 1) * ~chunk["own"].isnan())[0] for chunk in self.chunks]
        for slot, weight in zip(slots, weights, strict=True):
            np.add.at(totals, slot, weight)
        totals = self.ranks.add(totals)
        shares = self._averaged(np.arange(len(totals)) % classes, 1).clip(min=0) / np.where(totals > 0, totals, 1)
        chunks = [
            chunk | {"weight": torch.from_numpy(weight * shares[slot])[None]}
            for chunk, slot, weight in zip(self.chunks, slots, weights, strict=True)
        ]
        return self._table(chunks, classes, None, np.float64)

    def by_row(self, chunk: Chunk) -> RankTable:
        """A column for each row of one chunk, which ranks that row's labels. Nothing is exchanged."""
        view = View(
            chunk["keys"].shape[1], self.agreed.key_dtype, lambda _, classes, rows: self._averaged(classes, rows)
        )
        return rank_table([{name: chunk[name] for name in ("keys", "truth")}], view, np.int32, Ranks(), self.device)

    @property
    def _group_count(self) -> int:
        return 1 if self.groups is None else len(self.groups)

    def _slots(self, chunk: Chunk) -> np.ndarray:
        if self.groups is None:
            return np.zeros(chunk["keys"].shape[1], np.int64)
        return self.groups.searchsorted(to_numpy(chunk["group"])[0]).clip(max=len(self.groups) - 1)

    def _averaged(self, classes: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
        """``columns``, but -1 for the cells of classes that stay out of averages."""
        return np.where(self.plan.averaged[classes], columns, -1)

    def _table(self, chunks: list[Chunk], columns: int, placement: Placement | None, count_dtype: type) -> RankTable:
        def by_group(chunk: Chunk, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
            within = classes if placement is None else placement(chunk, classes, rows)
            return np.where(within < 0, -1, self._slots(chunk)[rows] * columns + within)

        view = View(self._group_count * columns, self.agreed.key_dtype, placement if self.groups is None else by_group)
        return rank_table(chunks, view, count_dtype, self.ranks, self.device)
