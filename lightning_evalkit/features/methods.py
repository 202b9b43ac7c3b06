"""``select``, and the methods that it knows."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from lightning_evalkit.errors import ConfigError, suggest
from lightning_evalkit.features import models
from lightning_evalkit.features.distance import distance_correlation
from lightning_evalkit.features.information import mutual_info
from lightning_evalkit.features.inputs import TargetKind, as_names, as_table, as_target, host_table
from lightning_evalkit.features.maximal_information import mic
from lightning_evalkit.features.moments import anova_f, chi2, pearson, variance
from lightning_evalkit.features.selection import Selection, check_rule

FILTERS: dict[str, Callable[..., Any]] = {
    "variance": variance,
    "chi2": chi2,
    "anova_f": anova_f,
    "pearson": partial(pearson, absolute=True),
    "mutual_info": mutual_info,
    "mic": mic,
    "distance_correlation": distance_correlation,
}
MODELS: dict[str, Callable[..., Any]] = {
    "model": models.model,
    "rfe": models.rfe,
    "l1": models.l1,
    "stability": models.stability,
    "tree": models.tree,
}


def select(
    X: Any,
    y: Any = None,
    *,
    method: str,
    k: int | None = None,
    threshold: float | None = None,
    names: Iterable[Any] | None = None,
    task: TargetKind | None = None,
    seed: int = 0,
    **options: Any,
) -> Selection:
    """Score the columns, and keep the best ``k`` or those above ``threshold``.

    >>> select([[1, 9], [1, 5], [2, 1]], [1.0, 2.0, 3.0], method="pearson", k=1).indices.tolist()
    [1]

    Args:
        method: A filter's name (``pearson`` ranks by magnitude), or model, rfe, l1, stability or tree.
        names: The columns' names. Default: those of a data frame, or x0, x1, ...
        task: What ``y`` is, for the methods that take both kinds. By default floats are a quantity
            (``regression``) and all else is ``classification``.
        options: The method's own, such as ``min_samples_leaf`` for ``tree``.
    """
    function = FILTERS.get(method) or MODELS.get(method)
    if function is None:
        raise ConfigError(f"cannot be {method!r}. {suggest(method, FILTERS | MODELS)}", "method")
    keywords = [name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY]
    for option in sorted(options.keys() - set(keywords)):
        raise ConfigError(f"is not an option of {method}. {suggest(option, keywords or ['k', 'threshold'])}", option)
    table = as_table(X)
    check_rule(k, threshold, table.shape[1])
    if method == "rfe" and k is None:
        raise ConfigError("does not apply to rfe, which eliminates columns until k are left. Give k.", "threshold")
    names = as_names(getattr(X, "columns", None) if names is None else names, table.shape[1])
    options |= {key: value for key, value in {"k": k, "task": task, "seed": seed}.items() if key in keywords}
    if method in FILTERS:
        scores = function(table, y, **options)
    else:
        target = as_target(y, len(table), task)
        models.check_target(target)
        scores = function(host_table(table), target, **options)
    return Selection(scores, k=k, threshold=threshold, names=names)
