"""One entry of ``metrics``: a formula with its options, under the name that the user wrote."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lightning_evalkit import registry
from lightning_evalkit.config.files import folded, unique_keys
from lightning_evalkit.config.thresholds import Rule
from lightning_evalkit.errors import ConfigError, suggest

AVERAGES = {
    "binary": ("binary", "macro", "micro", "weighted", "none"),
    "multiclass": ("macro", "micro", "weighted", "none"),
    "multilabel": ("macro", "micro", "weighted", "samples", "none"),
    "regression": ("macro", "none"),
    "retrieval": ("macro",),
    "clustering": ("macro",),
}


@dataclass(frozen=True)
class Spec:
    name: str
    formula: registry.Formula
    options: dict[str, Any]
    average: str
    at: Rule | None = None

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"ranking"}) if self.at else self.formula.needs

    @property
    def per_row(self) -> bool:
        """Whether it takes each multilabel row as a whole."""
        return self.average == "samples" or "whole_rows" in self.needs

    def __call__(self, tally: Any) -> Any:
        return self.formula.function(tally, **self.options)

    def settings(self) -> list[Any]:
        return [self.name, self.formula.name, self.options, self.average, self.at and str(self.at)]


def checked_average(average: Any, task: str, key: str) -> str:
    average = "none" if average is None else folded(average)
    if average not in AVERAGES[task]:
        raise ConfigError(f"task {task!r} has no {average!r} average. {suggest(average, AVERAGES[task])}", key)
    return average


def parse_spec(entry: str | Mapping[str, Any], task: str, average: str) -> Spec:
    options = {"metric": entry} if isinstance(entry, str) else unique_keys(entry.items())
    metric = options.pop("metric", None)
    if not isinstance(metric, str):
        raise ConfigError(f"{entry!r} names no metric. Write it as {{metric: fbeta, beta: 2, name: f2}}.", "metrics")
    metric = metric.strip()
    name = str(options.pop("name", metric))
    average = checked_average(options.pop("average", average), task, "metrics")
    written_at = options.pop("at", None)
    at = None if written_at is None else Rule.parse(written_at, "metrics")
    options = {option: value for option, value in options.items() if value is not None}
    if options.get("multi_class") == "ovr":  # what every ranking metric does anyway
        del options["multi_class"]
    formula = registry.lookup(task, metric, options)
    spec = Spec(name, formula, _checked_options(formula, options, task), average, at)
    _check_combination(spec, task)
    return spec


def _checked_options(formula: registry.Formula, options: dict[str, Any], task: str) -> dict[str, Any]:
    for option in options.keys() - formula.options.keys():
        takers = [other.name for other in registry.formulas(task) if option in other.options]
        remedy = suggest(option, [*formula.options, "name", "average", "at"])
        remedy = f"It applies to {', '.join(takers)}." if takers else remedy
        raise ConfigError(f"{formula.name} has no option {option!r} in a {task} task. {remedy}", "metrics")
    checked = {}
    for option, parameter in formula.options.items():
        if option in options:
            try:
                checked[option] = _adapter(formula, option).validate_python(folded(options[option]))
            except ValidationError as error:
                problem = error.errors()[0]["msg"]
                raise ConfigError(f"{formula.name}'s {option} is {options[option]!r}. {problem}.", "metrics") from None
        elif parameter.default is parameter.empty:
            raise ConfigError(f"{formula.name} needs {option}: {{metric: {formula.name}, {option}: ...}}.", "metrics")
    return checked


@cache
def _adapter(formula: registry.Formula, option: str) -> TypeAdapter[Any]:
    parameter = formula.options[option]
    return TypeAdapter(Any if parameter.annotation is parameter.empty else parameter.annotation)


def _check_combination(spec: Spec, task: str) -> None:
    formula, problem = spec.formula, None
    if spec.at and ("decisions" not in formula.needs or (task != "binary" and formula.on != "counts")):
        problem = "cannot take `at`, which moves the threshold of a count metric such as recall. Remove it"
    elif spec.at and "groups" in formula.needs:
        problem = "cannot take `at`, as all the groups share one cut. Give the rule as `threshold`"
    elif spec.average == "samples" and (spec.at or formula.on == "agreement"):
        problem = "has no samples average. Give it `average: macro`"
    elif "balanced" in formula.needs and spec.average not in ("macro", "none"):
        problem = "has only the macro average when it is one-vs-one. Give it `average: macro`"
    elif spec.options.get("min_fpr", 0) >= spec.options.get("max_fpr", 1):
        problem = "needs a min_fpr below its max_fpr"
    if problem:
        raise ConfigError(f"{spec.name} {problem}.", "metrics")
