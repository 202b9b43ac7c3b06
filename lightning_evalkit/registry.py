"""Every metric, registered once. Config checks, metric classes, monitors, docs and tests all read this."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal, TypeVar

from lightning_evalkit.errors import ConfigError, suggest

CLASSIFICATION = ("binary", "multiclass", "multilabel")
TASKS = (*CLASSIFICATION, "regression", "retrieval", "clustering")
UNBOUNDED = (0.0, math.inf)

Source = Literal["counts", "agreement", "ranking", "rows", "parts", "summary"]
Function = TypeVar("Function", bound=Callable[..., Any])

_IMPLIED_NEEDS = {"counts": {"decisions"}, "agreement": {"decisions"}, "ranking": {"ranking"}}


@dataclass(frozen=True)
class Formula:
    name: str
    function: Callable[..., Any]
    on: Source
    aliases: tuple[str, ...]
    higher_is_better: bool | None
    bounds: tuple[float, float]
    tasks: tuple[str, ...]
    needs: frozenset[str]
    proportion: bool
    symmetric: bool
    when: str | None

    @cached_property
    def options(self) -> Mapping[str, inspect.Parameter]:
        parameters = inspect.signature(self.function, eval_str=True).parameters
        return {name: parameter for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}


_by_task: dict[str, dict[str, dict[str | None, Formula]]] = {task: {} for task in TASKS}
revision = 0  # it changes whenever a name may have come to mean another formula


def register(
    name: str,
    *,
    on: Source,
    aliases: Iterable[str] = (),
    higher_is_better: bool | None = True,
    bounds: tuple[float, float] = (0.0, 1.0),
    tasks: Iterable[str] = CLASSIFICATION,
    needs: Iterable[str] = (),
    proportion: bool = False,
    symmetric: bool = False,
    when: str | None = None,
) -> Callable[[Function], Function]:
    """Make a formula a metric that configs can name. Its keyword-only parameters become its options.

    Args:
        on: What the formula is given. ``counts``: each class's ``tp``, ``fp``, ``fn`` and ``tn``; ``agreement``: the
            same, to be reduced over the last axis; ``ranking``: the rank table; ``rows``: a batch, for a value to
            be averaged over rows; ``summary``: all the combined tallies; ``parts``: the same, for a
            value for each output or query. Return a value, or a numerator and a
            denominator to have 0/0 handled.
        needs: The tallies or inputs that it relies on, beyond what ``on`` implies.
        proportion: It is a share of rows, so Wilson's interval applies.
        symmetric: Both classes of a binary task have the same value.
        when: It replaces the formula of the same name when this option is given.
    """

    def add(function: Function) -> Function:
        global revision
        all_needs = frozenset({*needs, *_IMPLIED_NEEDS.get(on, ())})
        formula = Formula(
            name, function, on, (*aliases,), higher_is_better, bounds, (*tasks,), all_needs, proportion, symmetric, when
        )
        places = [(task, spelling.lower()) for task in formula.tasks for spelling in (name, *formula.aliases)]
        for task, spelling in places:
            taken = _by_task[task].get(spelling, {}).get(when)
            # The same module may register again, as a notebook cell does.
            if taken and taken.function.__module__ != function.__module__:
                raise ValueError(f"{spelling!r} is already a {task} metric. Choose another name.")
        for task, spelling in places:
            _by_task[task].setdefault(spelling, {})[when] = formula
        revision += 1
        return function

    return add


@cache
def task_module(task: str) -> Any:
    """The module that reads a task's rows and registers its formulas. It loads on first use."""
    return import_module(f"lightning_evalkit.tasks.{'classification' if task in CLASSIFICATION else task}")


def variants(task: str, name: str) -> Mapping[str | None, Formula]:
    task_module(task)
    if name.lower() in _by_task[task]:
        return _by_task[task][name.lower()]
    homes = [other for other in TASKS if task_module(other) and name.lower() in _by_task[other]]
    if homes:
        raise ConfigError(f"{name!r} does not apply to task {task!r}. Set task to {' or '.join(homes)}.", "metrics")
    # A loose match would point to another metric, whose number looks just as plausible.
    stem, averages = re.subn("_?(macro|micro|weighted)_?", "", name.lower().removesuffix("_score"))
    remedy = suggest(stem, _by_task[task], closeness=0.8) + " Averages go in `average`." * bool(averages)
    raise ConfigError(f"unknown metric {name!r}. {remedy}", "metrics")


def lookup(task: str, name: str, options: Iterable[str] = ()) -> Formula:
    found = variants(task, name)
    return next((found[option] for option in options if option in found), found[None])


def formulas(task: str) -> list[Formula]:
    task_module(task)
    return list(dict.fromkeys(formula for found in _by_task[task].values() for formula in found.values()))


def options_of(name: str, task: str) -> set[str]:
    """The options that a metric takes in this task or in any other that is loaded."""
    task_module(task)
    return {option for named in _by_task.values() for found in named.get(name, {}).values() for option in found.options}
