"""A finished evaluation: its values, and everything behind them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.config.specs import Spec, parse_spec
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.errors import ConfigError, NotTallied, listing, warn
from lightning_evalkit.formulas.measure import Measured, measure
from lightning_evalkit.results import intervals as interval_methods
from lightning_evalkit.results import plots, report
from lightning_evalkit.results.curves import Polygon
from lightning_evalkit.results.mistakes import Mistake, worst_mistakes
from lightning_evalkit.results.notes import auroc_error_bound, general_notes
from lightning_evalkit.tasks.base import Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _tensor(values: Any, counts: bool = False) -> Tensor:
    """A copy, so that no caller can change the Result. Unweighted counts are int64."""
    whole = counts and not np.isnan(values).any()
    return torch.from_numpy(np.array(values, np.int64 if whole else np.float64))


@dataclass(frozen=True, repr=False)
class Confusion:
    """Counts of the positive class (binary), or of each class against the rest."""

    tp: Tensor
    fp: Tensor
    fn: Tensor
    tn: Tensor
    _summary: Summary

    @property
    def matrix(self) -> Tensor:
        """Truth in rows and prediction in columns, in label order, whichever class is positive."""
        summary = self._summary
        cells = parse_spec("confusion_matrix", summary.plan.task, summary.plan.average)(summary)
        return _tensor(cells[0], "weighted" not in summary.flags)

    def __repr__(self) -> str:
        return f"Confusion(tp={self.tp}, fp={self.fp}, fn={self.fn}, tn={self.tn})"


class Lookup(Mapping[Any, Any]):
    """A read-only mapping whose values are made on request."""

    def __init__(self, keys: Callable[[], Any], value: Callable[[Any], Any]) -> None:
        self._keys, self._value = keys, value

    def __getitem__(self, key: Any) -> Any:
        return self._value(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({listing(self)})"


class Groups(Lookup):
    """A Result for each group. ``table`` has every group's values at once, which is far quicker for many groups."""

    def __init__(self, summary: Summary, keys: tuple[int | str, ...]) -> None:
        self.summary = summary
        order = sorted(range(len(keys)), key=lambda slot: (isinstance(keys[slot], str), keys[slot]))
        self._slots = {keys[slot]: slot for slot in order}
        super().__init__(self._slots.keys, lambda key: Result(Outcome(summary.select(self._slots[key]))))

    @cached_property
    def _measured(self) -> dict[str, np.ndarray]:
        specs = [spec for spec in self.summary.plan.specs if "groups" not in spec.needs]
        return {"count": self.summary.sum("rows")[:, 0], **{s.name: measure(s, self.summary).value for s in specs}}

    def table(self) -> dict[str, Tensor]:
        """``count`` and each metric, with one entry for each group in the order of iteration."""
        slots = np.fromiter(self._slots.values(), np.int64)
        return {name: _tensor(values[slots], name == "count") for name, values in self._measured.items()}


class Result(Mapping[str, Tensor]):
    """A read-only mapping from metric name to value. It is on the CPU, can be pickled, and never communicates."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome, self.summary, self.plan = outcome, outcome.overall, outcome.overall.plan
        self._specs = {spec.name: spec for spec in self.plan.specs}
        self._measured = {name: measure(spec, self.summary) for name, spec in self._specs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._outcome,)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._specs:
            raise NotTallied(
                f"{name!r} is not among {listing(self, 20)}. Add it to `metrics`, or use one of those names."
            )
        spec = self._specs[name]
        counts = spec.formula.name == "confusion_matrix" and spec.options.get("normalize", "none") == "none"
        return _tensor(self._measured[name].value[0], counts and "weighted" not in self.summary.flags)

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def spec(self, name: str) -> Spec:
        """The metric of this name: one of ``metrics``, or any other that the same tallies support."""
        if name in self._specs:
            return self._specs[name]
        try:
            spec = parse_spec(name, self.plan.task, self.plan.average)
        except ConfigError as error:
            raise NotTallied(str(error)) from None
        tallied = {"decisions"} if self.plan.classifies and self.plan.decides else set()
        tallied |= {"whole_rows"} if self.plan.task != "multilabel" else set()
        covered = spec.average == "binary" or (spec.average != "micro" and len(self.plan.ranked) > 1)
        tallied |= {"ranking"} if self.summary.tables and covered else set()
        if not spec.needs or not spec.needs <= tallied or spec.average == "samples":
            raise NotTallied(f"{name} was not tallied. Add it to `metrics`.")
        return spec

    def _measure(self, name: str) -> Measured:
        return self._measured.get(name) or measure(self.spec(name), self.summary)

    @property
    def warnings(self) -> list[str]:
        """What was undefined or doubtful. These are also raised as one ``EvalWarning``."""
        return [*general_notes(self.summary), *(note for each in self._measured.values() for note in each.notes)]

    def warn(self, prefix: str = "") -> None:
        if notes := self.warnings:
            warn(prefix + " ".join(notes))

    @property
    def count(self) -> int:
        """The rows that counted, whatever their weights."""
        return int(self.summary.sum("rows")[0, 0])

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names, in the order of every per-class tensor."""
        return self.plan.classes.names if self.plan.classifies else ()

    @property
    def confusion(self) -> Confusion:
        plan = self.plan
        if not (plan.classifies and plan.decides):
            raise NotTallied(
                "No classes were predicted. This needs a classification task and, for scores, a threshold."
            )
        column = plan.positive if plan.task == "binary" else slice(None)
        tp, fp, fn, tn = (
            _tensor(x[0, column], "weighted" not in self.summary.flags) for x in self.summary.counts.arrays()
        )
        return Confusion(tp, fp, fn, tn, self.summary)

    @property
    def per_class(self) -> Mapping[str, Tensor]:
        """A metric's value for each class, label or output."""

        def values(name: str) -> Tensor:
            found = self._measure(name).per_class
            if found is None:
                remedy = " Set `average: macro` to rank both classes." * ("ranking" in self.spec(name).needs)
                raise NotTallied(f"{name} has no value for each class.{remedy}")
            return _tensor(found[0])

        return Lookup(lambda: [name for name, each in self._measured.items() if each.per_class is not None], values)

    @property
    def threshold(self) -> Threshold:
        """The exact cut. Passed back as ``threshold``, it gives the same counts."""
        if self.summary.threshold is None:
            raise NotTallied("No threshold was used. Binary and multilabel scores have one once `threshold` is set.")
        return self.summary.threshold

    @property
    def auroc_error_bound(self) -> float:
        """The most by which ``bins`` can have moved AUROC. It is 0 for exact ranking."""
        return auroc_error_bound(self.summary)

    @cached_property
    def groups(self) -> Groups:
        if self._outcome.groups is None:
            raise NotTallied("There are no subgroups. Pass group= with each batch.")
        return Groups(self._outcome.groups, self._outcome.keys)

    @property
    def has_groups(self) -> bool:
        return self._outcome.groups is not None

    def roc(self, label: int | str | None = None) -> Any:
        """``fpr, tpr, thresholds`` of one class; with several classes and no label, a dict of them by name."""
        return self._curves(Polygon.roc, label)

    def pr(self, label: int | str | None = None) -> Any:
        """``precision, recall, thresholds``, as ``roc`` gives them."""
        return self._curves(Polygon.pr, label)

    def det(self, label: int | str | None = None) -> Any:
        """``fpr, fnr, thresholds``, as ``roc`` gives them."""
        return self._curves(Polygon.det, label)

    def _curves(self, curve: Callable[[Polygon], Any], label: int | str | None) -> Any:
        plan = self.plan
        if not plan.classifies:
            raise NotTallied(f"A {plan.task} task has no such curve.")
        if label is None and plan.task != "binary":
            return {name: curve(Polygon.of(self.summary, index)) for index, name in enumerate(self.classes)}
        return curve(Polygon.of(self.summary, plan.positive if label is None else plan.classes.index(label, "label")))

    def interval(
        self, name: str, level: float = 0.95, *, resamples: int = 1000, seed: int = 0
    ) -> interval_methods.Interval:
        """A confidence interval: Wilson's for a proportion, DeLong's for binary AUROC, otherwise a bootstrap."""
        return interval_methods.interval(self.spec(name), self.summary, level, resamples, seed)

    def mistakes(self) -> list[Mistake]:
        """The ``keep_mistakes`` most confident errors, worst first."""
        return worst_mistakes(self.summary)

    def plot(self, kind: str | None = None, *, label: int | str | None = None, ax: Any = None) -> "Figure":
        """A matplotlib figure: confusion, roc, pr, det, calibration or threshold. ``label`` picks one class."""
        return plots.plot(self, kind, label, ax)

    def report(self, digits: int = 2, intervals: bool = False) -> str:
        """The values, and a table of the classes and one of the groups, as text."""
        return report.as_text(self, digits, intervals)

    def to_dict(self) -> dict[str, Any]:
        """The values as Python numbers and lists, ready for JSON."""
        return {name: value.tolist() for name, value in self.items()}

    def __repr__(self) -> str:
        return self.report(digits=4)

    def _repr_html_(self) -> str:
        return report.as_html(self, 4)
