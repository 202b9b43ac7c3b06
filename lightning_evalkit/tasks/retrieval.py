"""Retrieval: how high each query ranks its relevant items."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from lightning_evalkit.combine.agreement import Agreement
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.errors import InputError
from lightning_evalkit.inputs.batch import Layout, Rows, flat
from lightning_evalkit.inputs.shapes import alike, mismatch
from lightning_evalkit.inputs.values import Faults, read_common, set_aside
from lightning_evalkit.kernels.sorting import paired
from lightning_evalkit.kernels.tensors import to_numpy, widened
from lightning_evalkit.registry import register
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import Adder
from lightning_evalkit.tasks.base import Outcome, Task

_TASKS = ["retrieval"]
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Hits:
    """The relevant items that were retrieved, query by query and best first."""

    query: np.ndarray
    rank: np.ndarray  # from 1
    retrieved: np.ndarray  # for each query
    relevant: np.ndarray  # for each query, retrieved or not

    @property
    def found(self) -> np.ndarray:
        """How many of its query's relevant items rank as high as each hit."""
        return np.arange(len(self.query)) - self.query.searchsorted(self.query) + 1

    def sum(self, values: Any, top_k: int | None) -> np.ndarray:
        """[1, queries]."""
        return np.bincount(self.query, values * (self.rank <= (top_k or np.inf)), len(self.retrieved))[None]


@register("precision", on="parts", tasks=_TASKS, needs=["kept"])
def precision(s: Summary, *, top_k: PositiveInt | None = None) -> np.ndarray:
    """The share of the `top_k` places, or of all the retrieved items, that are relevant."""
    hits: Hits = s.extras["hits"]
    return hits.sum(1.0, top_k) / (top_k or hits.retrieved)


@register("recall", on="parts", tasks=_TASKS, needs=["kept"])
def recall(s: Summary, *, top_k: PositiveInt | None = None) -> tuple[Any, Any]:
    """The share of the relevant items that are among the `top_k`."""
    hits: Hits = s.extras["hits"]
    return hits.sum(1.0, top_k), hits.relevant[None]


@register("average_precision", on="parts", tasks=_TASKS, needs=["kept"], aliases=["ap", "map"])
def average_precision(s: Summary, *, top_k: PositiveInt | None = None) -> tuple[Any, Any]:
    """The mean of the precision at each relevant item, which is 0 for one that is not among the `top_k`."""
    hits: Hits = s.extras["hits"]
    return hits.sum(hits.found / hits.rank, top_k), hits.relevant[None]


@register("reciprocal_rank", on="parts", tasks=_TASKS, needs=["kept"], aliases=["mrr"])
def reciprocal_rank(s: Summary, *, top_k: PositiveInt | None = None) -> tuple[Any, Any]:
    """One over the rank of the first relevant item, or 0 if that is not among the `top_k`."""
    hits: Hits = s.extras["hits"]
    return hits.sum((hits.found == 1) / hits.rank, top_k), np.minimum(hits.relevant[None], 1)


class Retrieval(Task):
    keywords = frozenset({"mask", "group", "ids", "n_relevant"})
    subgroup = None

    @staticmethod
    def default_metrics(input_type: str | None) -> list[str]:
        return ["average_precision", "reciprocal_rank"]

    def layout(self, preds: Tensor, target: Tensor, class_dim: int | None) -> Layout:
        if preds.shape == target.shape and preds.ndim == 2 and preds.shape[1] > 1:
            return Layout(1, 1)
        if not alike(preds, target) or preds.numel() != len(preds):
            raise mismatch(preds, target, "Pass both as [queries, items], or both as [items] with group= as the query.")
        return Layout()

    def check(self, batch: Rows) -> None:
        if batch["preds"].shape[-1] == 1 and "group" not in batch:
            raise InputError("Items in one column need their queries. Pass group=, or use [queries, items].")

    def uses_ids(self) -> bool:
        return True

    def read(self, batch: Rows, faults: Faults) -> Rows:
        rows = read_common(batch, self.plan.config.ignore_index, faults)
        target, rows["score"] = rows.pop("target"), widened(flat(batch["preds"]))
        faults.note("target", target, (target < 0) | (target != target.long()), rows.get("keep"))
        if (stated := rows.get("n_relevant")) is not None:
            faults.note("n_relevant", stated, (stated < 0) | (stated != stated.long()), rows.get("keep"))
        set_aside(rows, rows["score"].isnan())
        if "ids" in rows and "group" in rows:
            rows["item"] = rows["ids"]
            rows["ids"] = rows["ids"] * 0x2545F4914F6CDD1D + rows["group"]  # an item may serve many queries
        return rows | {"relevant": target > 0}

    def add(self, rows: Rows, adder: Adder) -> None:
        pass

    def keep(self, rows: Rows, tallies: Tallies) -> None:
        tallies.keep_rows({name: values for name, values in rows.items() if name not in ("ids", "unit", "nan")})

    def summarise(self, tallies: Tallies, agreed: Agreement, ranks: Ranks) -> Outcome:
        outcome = super().summarise(tallies, agreed, ranks)
        chunks = [] if "dropped" in agreed.flags else tallies.kept.read()
        # A row that is a whole query is ranked where it is. Only the items of named queries travel.
        whole = [_hits(_items(chunk)) for chunk in chunks if "group" not in chunk]
        ours = whole, [_items(chunk) for chunk in chunks if "group" in chunk], tallies.id_names
        wholes, named, texts = zip(*ranks.gather(ours), strict=True)
        parts = [hits for each in wholes for hits in each]
        if items := [part for each in named for part in each]:
            joined = {name: np.concatenate([part[name] for part in items]) for name in items[0]}
            joined["query"] = np.unique(joined["query"], return_inverse=True)[1]
            parts.append(_hits(_with_text_order(joined, {code: text for each in texts for code, text in each.items()})))
        return Outcome(replace(outcome.overall, extras={"hits": _joined(parts)}))

    def complaint(self, kind: str, value: float) -> str:
        if kind == "target":
            return "target holds {value}, but relevance is 0, 1, 2, ... Set ignore_index, or check the argument order."
        if kind == "n_relevant":
            return "n_relevant holds {value}. It counts a query's relevant items: 0, 1, 2, ..."
        return super().complaint(kind, value)


def _items(chunk: Rows) -> Arrays:
    """One entry for each item. Of equal scores, the lowest ``tie`` ranks first, and then the irrelevant one."""
    rows, columns = chunk["score"].shape
    device = chunk["score"].device
    fields = {
        "score": chunk["score"],
        "relevant": chunk["relevant"],
        "query": chunk.get("group", torch.arange(rows, device=device)[:, None]),
        "tie": ~chunk["item"] if "item" in chunk and columns == 1 else torch.arange(columns, device=device),
        "stated": chunk["n_relevant"].long() if "n_relevant" in chunk else torch.tensor(-1, device=device),
    }
    kept = to_numpy(chunk["keep"].expand(rows, columns)).ravel() if "keep" in chunk else slice(None)
    return {name: to_numpy(values.expand(rows, columns)).ravel()[kept] for name, values in fields.items()}


def _with_text_order(items: Arrays, texts: dict[int, str]) -> Arrays:
    """String ids arrive as hashes. trec_eval ranks the later text first."""
    if not texts:
        return items
    place = {~code: -order for order, code in enumerate(sorted(texts, key=texts.__getitem__))}
    return items | {"tie": np.array([place.get(tie, tie) for tie in items["tie"].tolist()], np.int64)}


def _hits(items: Arrays) -> Hits:
    query, relevant = items["query"], items["relevant"]
    keys = paired(query, -items["score"])
    order = keys.argsort()
    in_order = keys[order]
    tied = np.flatnonzero(in_order[1:] == in_order[:-1])
    tied = np.union1d(tied, tied + 1)
    order[tied] = order[tied][np.lexsort([relevant[order[tied]], items["tie"][order[tied]], in_order[tied]])]

    retrieved = np.bincount(query)
    places = np.flatnonzero(relevant[order])
    hit_query = query[order[places]]
    counted, stated = np.bincount(hit_query, minlength=len(retrieved)), np.full(len(retrieved), -1)
    np.maximum.at(stated, query, items["stated"])
    if ((items["stated"] >= 0) & (items["stated"] != stated[query])).any() or (
        (stated >= 0) & (stated < counted)
    ).any():
        return Hits(hit_query, places, retrieved, np.full(len(retrieved), -1))  # raised once every rank has it
    ranks = places - (retrieved.cumsum() - retrieved)[hit_query] + 1
    return Hits(hit_query, ranks, retrieved, np.maximum(counted, stated))


def _joined(parts: list[Hits]) -> Hits:
    offsets = np.cumsum([0, *(len(part.retrieved) for part in parts)])
    fields = [(p.query + offset, p.rank, p.retrieved, p.relevant) for p, offset in zip(parts, offsets, strict=False)]
    query, rank, retrieved, relevant = map(np.concatenate, zip([np.empty(0, np.int64)] * 4, *fields, strict=True))
    if (relevant < 0).any():
        raise InputError(
            "n_relevant differs within a query, or is below the relevant items that it retrieved. "
            "Give each row its query's total."
        )
    asked = retrieved > 0  # a query whose items are all masked does not count
    return Hits((asked.cumsum() - 1)[query], rank, retrieved[asked], relevant[asked])


TASK = Retrieval
