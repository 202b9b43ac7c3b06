"""``select`` as a step of a scikit-learn Pipeline. Only this module imports scikit-learn at the top."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from lightning_evalkit.features.inputs import TargetKind
from lightning_evalkit.features.methods import select


class Selector(SelectorMixin, BaseEstimator):
    """Calls ``select`` in ``fit``, so that cross-validation chooses the columns from each fold's training rows.

    Attributes:
        selection_: The fitted ``Selection``.
        scores_: Its scores, as an array.
    """

    def __init__(
        self,
        method: str,
        *,
        k: int | None = None,
        threshold: float | None = None,
        task: TargetKind | None = None,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.method, self.k, self.threshold = method, k, threshold
        self.task, self.seed, self.options = task, seed, options

    def fit(self, X: Any, y: Any = None) -> "Selector":
        table = validate_data(self, X)
        settings = self.get_params(deep=False)
        options = settings.pop("options") or {}
        self.selection_ = select(table, y, names=getattr(self, "feature_names_in_", None), **settings, **options)
        self.scores_ = self.selection_.scores.numpy()
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "selection_")
        return (self.selection_.chosen >= 0.5).numpy(force=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.method != "variance"
        tags.input_tags.positive_only = self.method == "chi2"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
