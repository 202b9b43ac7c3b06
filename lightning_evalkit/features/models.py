"""Scores from scikit-learn's models. Each takes a checked table and target, then its options by keyword."""

from typing import Any

import numpy as np
import torch

from lightning_evalkit.errors import ConfigError, InputError, import_extra
from lightning_evalkit.features.inputs import centred, check_count, is_classes, standardised
from lightning_evalkit.kernels.progress import progress

_TREES_AT_ONCE = 16


def _sklearn(module: str) -> Any:
    return import_extra(f"sklearn.{module}", "sklearn")


def _scaled(table: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights are comparable only among columns of one scale."""
    return standardised(table.T).T, target if is_classes(target) else standardised(target)


def _for_trees(table: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Trees work in float32 and take values within 1e-7 as equal, which would blind them to tiny or distant columns."""
    table = centred(table.T).T * 2.0**60
    return table.astype(np.float32), target if is_classes(target) else standardised(target)


def _weights(linear: Any) -> np.ndarray:
    """The size of each column's weights, summed over the classes."""
    return np.abs(np.atleast_2d(linear.coef_)).sum(0)


def _sparse_model(target: np.ndarray, alpha: float, seed: int) -> Any:
    """Both minimise half the mean of a squared loss plus ``alpha`` times the L1 norm."""
    if not alpha > 0:
        raise ConfigError(f"cannot be {alpha!r}. Give a penalty above 0; a larger one keeps fewer columns.", "alpha")
    if is_classes(target):
        strength = 1 / (2 * len(target) * alpha)
        return _sklearn("svm").LinearSVC(penalty="l1", dual=False, C=strength, max_iter=10_000, random_state=seed)
    return _sklearn("linear_model").Lasso(alpha, max_iter=10_000)


def model(
    table: np.ndarray, target: np.ndarray, *, estimator: Any = None, cv: Any = 5, scoring: Any = None, seed: int = 0
) -> np.ndarray:
    """The cross-validated score of a model of each column alone."""
    splits, trees, classes = _sklearn("model_selection"), _sklearn("tree"), is_classes(target)
    if estimator is None:
        table, scaled = _for_trees(table, target)
        tree = trees.DecisionTreeClassifier if classes else trees.DecisionTreeRegressor
        estimator = tree(max_depth=4, random_state=seed)
        if scoring is None:
            target = scaled
        elif not classes:  # a score may be in the target's units
            scaler = _sklearn("preprocessing").StandardScaler()
            estimator = _sklearn("compose").TransformedTargetRegressor(estimator, transformer=scaler)
    if isinstance(cv, int):  # tables are often sorted, so shuffle
        cv = (splits.StratifiedKFold if classes else splits.KFold)(cv, shuffle=True, random_state=seed)
    folds = list(splits.check_cv(cv).split(table, target))
    options = {"cv": folds, "scoring": scoring or ("balanced_accuracy" if classes else "r2"), "error_score": "raise"}
    columns = progress("model", table.T)
    return np.array([splits.cross_val_score(estimator, x[:, None], target, **options).mean() for x in columns])


def rfe(table: np.ndarray, target: np.ndarray, *, k: int, estimator: Any = None, step: float = 1) -> np.ndarray:
    """The rounds of recursive elimination that each column survived."""
    if estimator is None:
        linear = _sklearn("linear_model")
        table, target = _scaled(table, target)
        estimator = linear.LogisticRegression(max_iter=1000) if is_classes(target) else linear.Ridge()
    with progress("rfe", total=table.shape[1] - k) as bar:

        def weights(fitted: Any) -> np.ndarray:
            bar.update(table.shape[1] - fitted.n_features_in_ - bar.n)
            fitted = fitted[-1] if hasattr(fitted, "steps") else fitted
            for name in ("coef_", "feature_importances_"):
                if hasattr(fitted, name):
                    return getattr(fitted, name)
            raise ConfigError("has neither coef_ nor feature_importances_. Pass a linear model or a tree.", "estimator")

        selector = _sklearn("feature_selection").RFE(
            estimator, n_features_to_select=k, step=step, importance_getter=weights
        )
        ranking = selector.fit(table, target).ranking_
    return ranking.max() - ranking


def l1(table: np.ndarray, target: np.ndarray, *, alpha: float = 0.01, seed: int = 0) -> np.ndarray:
    """The size of each column's weights in a sparse linear model."""
    return _weights(_sparse_model(target, alpha, seed).fit(*_scaled(table, target)))


def stability(
    table: np.ndarray,
    target: np.ndarray,
    *,
    alpha: float = 0.05,
    resamples: int = 100,
    weakness: float = 0.5,
    seed: int = 0,
) -> np.ndarray:
    """Meinshausen and Bühlmann's stability selection: the share of randomised sparse models that use each column.

    Each model sees half of the rows (of each class), with a random half of the columns scaled by ``weakness``.
    """
    check_count(resamples, "resamples")
    if not 0 < weakness <= 1:
        raise ConfigError(f"cannot be {weakness!r}. Give a factor above 0 and up to 1.", "weakness")
    table, target = _scaled(table, target)
    table, random, used = np.ascontiguousarray(table), np.random.default_rng(seed), np.zeros(table.shape[1])
    strata = target if is_classes(target) else np.zeros(len(target))
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    for _ in progress("stability", range(resamples)):
        rows = np.concatenate([random.choice(each, (len(each) + 1) // 2, replace=False) for each in members])
        weakened = table[rows] * random.choice([weakness, 1], table.shape[1])
        used += _weights(_sparse_model(target[rows], alpha, seed).fit(weakened, target[rows])) > 0
    return used / resamples


def tree(
    table: np.ndarray,
    target: np.ndarray,
    *,
    n_estimators: int = 100,
    max_depth: int | None = None,
    min_samples_split: float = 2,
    min_samples_leaf: float = 1,
    bootstrap: bool = True,
    seed: int = 0,
) -> np.ndarray:
    """Each column's share of the impurity that a random forest removes."""
    check_count(n_estimators, "n_estimators")
    ensemble = _sklearn("ensemble")
    table, target = _for_trees(table, target)
    threads = torch.get_num_threads() if len(table) >= 1000 else 1  # small trees hold the GIL
    forest = (ensemble.RandomForestClassifier if is_classes(target) else ensemble.RandomForestRegressor)(
        max_depth=max_depth,
        min_samples_split=min_samples_split,
        min_samples_leaf=min_samples_leaf,
        bootstrap=bootstrap,
        random_state=seed,
        n_jobs=threads,
        warm_start=True,  # it grows the same trees in steps as at once
    )
    with progress("tree", total=n_estimators) as bar:
        step = n_estimators if bar.disable else max(_TREES_AT_ONCE, threads)
        for grown in range(0, n_estimators, step):
            forest.set_params(n_estimators=min(grown + step, n_estimators)).fit(table, target)
            bar.update(forest.n_estimators - grown)
    return forest.feature_importances_


def check_target(target: np.ndarray) -> None:
    if target.min() == target.max():
        raise InputError("y has one class or value, so no model can tell the columns apart. Pass rows that differ.")
