"""A Config with its defaults filled in and its options checked against one another."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_evalkit import registry
from lightning_evalkit.config.classes import Classes
from lightning_evalkit.config.specs import AVERAGES, Spec, checked_average, parse_spec
from lightning_evalkit.config.thresholds import Rule, Threshold
from lightning_evalkit.errors import ConfigError, listing

if TYPE_CHECKING:
    from lightning_evalkit.config.schema import Config

SMALL_MATRIX = 256

_APPLIES_TO = {
    **dict.fromkeys(["num_classes", "classes", "input_type", "average_over"], registry.CLASSIFICATION),
    **dict.fromkeys(["bins", "keep_mistakes"], registry.CLASSIFICATION),
    "class_dim": (*registry.CLASSIFICATION, "regression"),
    **dict.fromkeys(["pos_label", "score_label"], ("binary",)),
    "threshold": ("binary", "multilabel"),
}


class Plan:
    """What one evaluation does. ``input_type`` is None until the config or a batch settles it."""

    def __init__(self, config: Config, input_type: str | None = None) -> None:
        for key, tasks in _APPLIES_TO.items():
            if config.task not in tasks and getattr(config, key) is not None:
                raise ConfigError(
                    f"does not apply to task {config.task!r}. Remove it, or set task to {' or '.join(tasks)}.", key
                )
        self.config = config
        self.task: str = config.task
        self.input_type = config.input_type or input_type
        self.classifies = self.task in registry.CLASSIFICATION
        self.average = checked_average(config.average or AVERAGES[self.task][0], self.task, "average")
        self.specs = self._specs()
        self.needs = frozenset().union(*(spec.needs for spec in self.specs))
        self.rule: Rule | None = None
        self.threshold: Threshold | None = None
        if self.classifies:
            self._resolve_classes()
            self._resolve_threshold()
            self._check_needs()

    def settled(self, input_type: str | None) -> Plan:
        """The plan once a batch has shown its input type, where this one leaves that open."""
        if input_type is None or self.input_type is not None:
            return self
        if input_type not in self._settled:
            self._settled[input_type] = Plan(self.config, input_type)
        return self._settled[input_type]

    @cached_property
    def _settled(self) -> dict[str, Plan]:
        return {}

    def _specs(self) -> tuple[Spec, ...]:
        entries = self.config.metrics or self.task_type.default_metrics(self.input_type)
        specs = tuple(parse_spec(entry, self.task, self.average) for entry in entries)
        names = [spec.name for spec in specs]
        for name in {name for name in names if names.count(name) > 1}:
            raise ConfigError(f"two metrics are called {name!r}. Give one of them a `name`.", "metrics")
        return specs

    def _resolve_classes(self) -> None:
        config = self.config
        count = config.num_classes or (2 if self.task == "binary" and config.classes is None else None)
        # `given` are the classes of the input; `classes` those of the result. They differ where classes are pooled.
        self.given = self.classes = Classes.parse(config.classes, count)
        if len(self.given) < 2 and self.task != "multilabel":
            raise ConfigError("must be 2 or more. One score for each row is `task: binary`.", "num_classes")
        if self.task == "multilabel" and self.given.labels != range(len(self.given)):
            raise ConfigError("multilabel classes name the columns 0, 1, ... Write them as a list.", "classes")
        self.positive = self.score_label = 1
        self.pool: list[int] = []
        if self.task == "binary":
            self._resolve_positive()
        self.average_over: list[int] | None = None
        if config.average_over is not None:
            if all(spec.average == "binary" for spec in self.specs):
                raise ConfigError("needs an average over classes. Set `average: macro`.", "average_over")
            self.average_over = sorted({self.classes.index(name, "average_over") for name in config.average_over})

    def _resolve_positive(self) -> None:
        config = self.config
        written = [] if config.pos_label is None else config.pos_label
        written = written if isinstance(written, list) else [written]
        positives = sorted({self.given.index(name, "pos_label") for name in written})
        if len(positives) == len(self.given):
            raise ConfigError("lists every class. Leave at least one to be negative.", "pos_label")
        if len(self.given) == 2:
            self.positive = positives[0] if positives else 1
            if config.score_label is not None:
                self.score_label = self.given.index(config.score_label, "score_label")
        elif not positives:
            raise ConfigError(
                f"is 'binary', but there are {len(self.given)} classes. Set `task: multiclass`, "
                "or list the positive ones in `pos_label`.",
                "task",
            )
        elif config.score_label is not None:
            raise ConfigError("with over two classes the score speaks for `pos_label`. Remove it.", "score_label")
        else:
            self.pool, self.classes = positives, self.given.pooled(positives)

    def _resolve_threshold(self) -> None:
        written, scale = self.config.threshold, self.input_type or "probs"
        if self.task == "multiclass":
            return
        if scale == "labels":
            if written not in (None, 0.5):
                raise ConfigError(
                    "the predictions are already labels. Remove it, or pass scores and set `input_type`.", "threshold"
                )
        elif isinstance(written, dict):
            self.rule = Rule.parse(written, "threshold")
            self.needs |= {"ranking"}
        elif isinstance(written, Threshold):
            if written.score_label != self.score_label:
                raise ConfigError("was fitted on the other class's score. Use the same `score_label`.", "threshold")
            if np.isnan(written.cuts).any():
                raise ConfigError("is NaN: no cut met its rule. Fit it again with a looser target.", "threshold")
            self.threshold = written.on(self.input_type or written.scale)
        elif written is not None or scale != "scores":
            self.threshold = self._numeric_threshold(0.5 if written is None else written, scale)
        if self.threshold and len(self.threshold.cuts) not in (1, self.columns):
            raise ConfigError(f"has {len(self.threshold.cuts)} values. Give one, or one per label.", "threshold")

    def _numeric_threshold(self, written: Any, scale: str) -> Threshold:
        numbers = tuple(written) if isinstance(written, list) else (written,)
        if any(number != number or (scale != "scores" and not 0 <= number <= 1) for number in numbers):
            raise ConfigError(
                f"{written} is not a probability. Give one from 0 to 1, or set `input_type: scores`.", "threshold"
            )
        if self.positive == 0 and self.config.score_label is None and numbers != (0.5,):
            low, high = self.classes.labels
            raise ConfigError(
                f"{written} beside `pos_label: {self.config.pos_label}` has two readings. Add `score_label: {high}` "
                f"if the score and the threshold are those of label {high}, as BCE trains it, or "
                f"`score_label: {low}` if they are those of label {low}.",
                "threshold",
            )
        return Threshold(numbers, "scores" if scale == "scores" else "probs", self.score_label).on(scale)

    def _check_needs(self) -> None:
        def needing(*needs: str) -> str:
            return listing(spec.name for spec in self.specs if spec.needs.intersection(needs))

        config = self.config
        if self.input_type == "labels" and (names := needing("ranking", "probabilities", "scores")):
            raise ConfigError(
                f"{names} needs scores, but the predictions are labels. Pass probabilities or logits first and the "
                "target second; for integer scores set `input_type: scores`.",
                "metrics",
            )
        if self.input_type == "scores" and (names := needing("probabilities")):
            raise ConfigError(f"{names} needs probabilities. Set `input_type` to probs or logits.", "metrics")
        if not self.decides and (names := needing("decisions") or "keep_mistakes" * bool(config.keep_mistakes)):
            raise ConfigError(
                f"is required for {names} on scores of your own scale. Give one, or a rule such as "
                "{maximize: f1}, or list only ranking metrics in `metrics`.",
                "threshold",
            )
        if self.input_type == "labels" and config.keep_mistakes:
            raise ConfigError("labels carry no confidence. Pass scores, or remove it.", "keep_mistakes")
        if "matrix" in self.needs and self.task == "multiclass" and 8 * self.columns**2 > config.max_memory:
            raise ConfigError(
                f"a confusion matrix of {self.columns} classes takes {8 * self.columns**2 / 2**30:.1f} GiB. "
                "Raise it, or leave the matrix out of `metrics`: per-class counts do not need it.",
                "max_memory",
            )
        pooled = [spec.name for spec in self.specs if spec.formula.on == "ranking" and spec.average == "micro"]
        if pooled and self.task == "binary" and (self.input_type == "scores" or config.bins):
            raise ConfigError(
                f"the micro average of {listing(pooled)} puts both classes on one scale, which `scores` and `bins` "
                "do not give. Use `average: binary`.",
                "metrics",
            )
        if config.bins and self.ranks_whole_rows:
            raise ConfigError("drops the rows, which one-vs-one and per-sample values need. Remove it.", "bins")

    @property
    def task_type(self) -> Any:
        """The Task subclass that reads the rows."""
        return registry.task_module(self.task).TASK

    @property
    def title(self) -> str:
        return self.task

    @property
    def columns(self) -> int:
        """How many scores each row has."""
        return 1 if self.task == "binary" else len(self.classes)

    @property
    def decides(self) -> bool:
        """Whether rows get a predicted class."""
        return self.task == "multiclass" or self.input_type == "labels" or bool(self.threshold or self.rule)

    @cached_property
    def reads_scores(self) -> bool:
        """Whether more is needed of the scores than the class that they predict."""
        return bool(self.needs & {"ranking", "probabilities", "scores"} or self.config.keep_mistakes)

    @property
    def keeps_matrix(self) -> bool:
        return self.task == "multiclass" and (self.columns <= SMALL_MATRIX or "matrix" in self.needs)

    @cached_property
    def ranked(self) -> list[int] | range:
        """The classes that the rank table has a column for."""
        both = any("ranking" in spec.needs and spec.average != "binary" for spec in self.specs)
        return [self.positive] if self.task == "binary" and not both else range(len(self.classes))

    @cached_property
    def averaged(self) -> np.ndarray:
        """For each class, whether it may enter an average."""
        averaged = np.full(len(self.classes), self.average_over is None)
        ignored = self.config.ignore_index
        if self.average_over is not None:
            averaged[self.average_over] = True
        elif ignored is not None and ignored in self.classes.labels and not self.pool and self.task != "multilabel":
            averaged[self.classes.labels.index(ignored)] = False
        return averaged

    @cached_property
    def ranks_whole_rows(self) -> bool:
        """Whether a row's scores must stay together, which a histogram for each class would not do."""
        per_row = [spec for spec in self.specs if spec.per_row]
        refits = self.rule and self.task == "multilabel" and any("decisions" in spec.needs for spec in per_row)
        return bool(refits or "balanced" in self.needs or any("ranking" in spec.needs for spec in per_row))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The options on which two tallies must agree to be merged. Those left unset are absent."""
        config = self.config
        settings: dict[str, Any] = {"task": self.task, "average": self.average, "nan_policy": config.nan_policy}
        settings["zero_division"] = str(config.zero_division)
        settings["metrics"] = [spec.settings() for spec in self.specs] if config.metrics else None
        settings |= {key: getattr(config, key) for key in ("ignore_index", "bins", "dedupe", "keep_mistakes")}
        if self.classifies:
            given = self.given
            settings["num_classes"] = len(given)
            settings["classes"] = given.given_names and dict(zip(given.labels, given.names, strict=True))
            settings["pos_label"] = self.pool or self.positive
            settings["score_label"] = self.score_label
            settings["average_over"] = self.average_over
            settings["threshold"] = None if config.threshold is None else str(self.rule or config.threshold)
            if config.threshold == 0.5:
                del settings["threshold"]
        return {key: value for key, value in settings.items() if value is not None}


def difference(ours: dict[str, Any], theirs: dict[str, Any]) -> str | None:
    """The first option on which two sets of settings differ, with both values."""
    for key in {**ours, **theirs}:
        if ours.get(key) != theirs.get(key):
            return f"{key} ({ours.get(key)!s:.200} against {theirs.get(key)!s:.200})"
    return None
