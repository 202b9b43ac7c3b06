"""A fitted classifier's output, in a config's labels and column order."""

from typing import Any

import numpy as np

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.schema import InputType
from lightning_evalkit.errors import InputError, listing
from lightning_evalkit.sklearn.arguments import as_array
from lightning_evalkit.sklearn.targets import Target


def label_values(labels: Any, name: str, plan: Plan) -> np.ndarray:
    """Numbers are label values already. Strings are the names in ``classes``."""
    values, given = as_array(labels, name), plan.given
    if values.dtype.kind in "biuf":
        return values
    target = Target(values, name)
    if not given.given_names or not set(target.classes) <= set(given.names):
        raise _unknown(name, target.classes, plan)
    return np.array(given.labels).take(target.places(list(given.names)))


def response(estimator: Any, X: Any, plan: Plan) -> tuple[np.ndarray, InputType]:
    """The output that the plan's one metric needs, and its input type."""
    method, input_type = _method(estimator, plan)
    output = getattr(estimator, method)(X)
    if input_type == "labels":
        return label_values(output, "predict(X)", plan), input_type
    if plan.task == "multilabel":
        if isinstance(output, list):  # a matrix for each label, with one column if training saw one value
            output = np.stack([part @ (seen == 1) for part, seen in zip(output, estimator.classes_, strict=True)], 1)
        return output, input_type
    known = label_values(estimator.classes_, "classes_", plan).tolist()
    if not set(known) <= set(plan.given.labels):
        raise _unknown("classes_", known, plan)
    if output.ndim == 1:  # the margin of classes_[1]; two logits rank by their difference
        output = np.stack([-output, output], 1) / (2 if input_type == "logits" else 1)
    elif method == "decision_function" and _scores_pairs(estimator):
        raise InputError("decision_function scores pairs of classes. Set decision_function_shape='ovr'.")
    # A training fold may lack a class, and `classes` need not be in alphabetical order.
    columns = np.full((len(output), len(plan.given)), 0.0 if input_type == "probs" else -np.inf, output.dtype)
    columns[:, [plan.given.labels.index(label) for label in known]] = output
    return columns, input_type


def _method(estimator: Any, plan: Plan) -> tuple[str, InputType]:
    spec, declared = plan.specs[0], plan.config.input_type
    threshold = plan.config.threshold if "decisions" in spec.needs else None
    scored = spec.needs & {"ranking", "probabilities", "scores"}
    if declared == "labels" or not (scored or threshold is not None or plan.pool):
        return "predict", "labels"
    probs: tuple[str, InputType] = ("predict_proba", "probs")
    margin: tuple[str, InputType] = ("decision_function", "logits" if declared == "logits" else "scores")
    # A fixed threshold is a probability unless the config says scores, and no other scale may stand in for it.
    fixed = threshold is not None and not plan.rule
    probable = fixed or plan.pool or "probabilities" in spec.needs
    if declared == "scores":
        choices = [margin] if fixed else [margin, probs]
    elif declared == "probs" or (declared is None and probable):
        choices = [probs]
    elif probable or (plan.columns > 1 and "ranking" in spec.needs):
        choices = [probs, margin]
    else:  # one margin ranks as its probability does, without saturating
        choices = [margin, probs]
    for choice in choices:
        if hasattr(estimator, choice[0]):
            return choice
    raise InputError(
        f"{spec.name} needs {' or '.join(method for method, _ in choices)}, which {type(estimator).__name__} lacks. "
        "input_type='scores' puts a threshold on decision_function's scale, and 'probs' on predict_proba's."
    )


def _scores_pairs(estimator: Any) -> bool:
    """With three classes there are three pairs, so the shape does not tell."""
    options = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return any(key.endswith("decision_function_shape") and value == "ovo" for key, value in options.items())


def _unknown(name: str, found: list[Any], plan: Plan) -> InputError:
    return InputError(
        f"{name} holds {listing(found)}, but the config's classes are {listing(plan.given.names)}. List yours in "
        "`classes`, as in [no, yes] or {-1: clean, 1: fraud}; for more than two, set task='multiclass'."
    )
