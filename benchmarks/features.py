"""Feature scores and selection against scikit-learn and dcor, each on a small table and a large one."""

from functools import partial

import numpy as np
import torch
from sklearn import feature_selection as peer
from sklearn import inspection
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeRegressor

from benchmarks.harness import Case
from lightning_evalkit import features

SMALL = (150, 4)


def _data(rows, columns):
    """A table, a quantity and three classes. Every column matters, each less than the one before."""
    random = np.random.default_rng(0)
    X = random.random((rows, columns))
    y = X @ 0.8 ** np.arange(columns) + 0.1 * random.standard_normal(rows)
    return X, y, np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))


def _dcor(X, y):
    import dcor

    return [dcor.distance_correlation(column, y, method="avl") for column in np.ascontiguousarray(X.T)]


def _moments(shape, device):
    X, y, classes = _data(*shape)
    table = torch.from_numpy(X).to(device)
    yield "variance", partial(features.variance, table), lambda: peer.VarianceThreshold().fit(X).variances_
    yield "pearson", partial(features.pearson, table, y), partial(peer.r_regression, X, y)
    yield "anova_f", partial(features.anova_f, table, classes), lambda: peer.f_classif(X, classes)[0]
    yield "chi2", partial(features.chi2, table, classes), lambda: peer.chi2(X, classes)[0]
    yield (
        "select anova_f",
        lambda: features.select(table, classes, method="anova_f", k=2).indices,
        lambda: peer.SelectKBest(k=2).fit(X, classes).get_support(indices=True),
    )


def _information(shape, device):
    X, y, classes = _data(*shape)
    yield (
        "mutual_info, classes",
        partial(features.mutual_info, X, classes),
        partial(peer.mutual_info_classif, X, classes),
    )
    yield "mutual_info, quantity", partial(features.mutual_info, X, y), partial(peer.mutual_info_regression, X, y)


def _models(shape, device):
    X, y, classes = _data(*shape)

    def chosen(method, target, **options):
        return lambda: features.select(X, target, method=method, k=2, **options).indices

    def best(scores):
        return np.sort(np.argsort(scores)[-2:])

    def each_column():
        tree, folds = DecisionTreeRegressor(max_depth=4, random_state=0), KFold(5, shuffle=True, random_state=0)
        return best([cross_val_score(tree, column[:, None], y, cv=folds).mean() for column in X.T])

    def forest():
        trees = RandomForestClassifier(20, random_state=0, n_jobs=torch.get_num_threads() if len(X) > 1000 else 1)
        return best(trees.fit(X, classes).feature_importances_)

    def from_model(selector):
        return lambda: selector.fit(scale(X), scale(y)).get_support(indices=True)

    yield "select model", chosen("model", y), each_column
    yield "select rfe", chosen("rfe", y), from_model(peer.RFE(Ridge(), n_features_to_select=2))
    yield "select l1", chosen("l1", y), from_model(peer.SelectFromModel(Lasso(0.01), threshold=0, max_features=2))
    yield "select tree", chosen("tree", classes, n_estimators=20), forest


def _importance(shape, device):
    X, y, _ = _data(*shape)
    fitted, layer = LinearRegression().fit(X, y), torch.nn.Linear(shape[1], 1, dtype=torch.float64, device=device)
    layer.load_state_dict({"weight": torch.tensor(fitted.coef_)[None], "bias": torch.tensor([fitted.intercept_])})
    batches = list(zip(torch.from_numpy(X).split(4096), torch.from_numpy(y).split(4096), strict=True))
    yield (
        "permutation_importance",
        lambda: features.permutation_importance(layer, batches, "r2", task="regression").ranking[:2],
        lambda: np.argsort(-inspection.permutation_importance(fitted, X, y, random_state=0).importances_mean)[:2],
    )


def _streamed(X, classes, size):
    metric = features.FeatureScores("anova_f")
    for batch in zip(X.split(size), classes.split(size), strict=True):
        metric.update(*batch)
    return metric.compute()["anova_f"]


def cases(device):
    families = {_moments: (100_000, 32), _information: (20_000, 8), _models: (10_000, 16), _importance: (50_000, 16)}
    for family, large in families.items():
        for shape in (SMALL, large):
            for name, ours, theirs in family(shape, device):
                yield Case(f"{name}, {shape[0]:,} x {shape[1]}", ours, {"scikit-learn": theirs}, 1, tolerance=1e-3)
    for shape, target in ((SMALL, None), ((100_000, 32), 2)):
        X, y, classes = _data(*shape)
        size = f"{shape[0]:,} x {shape[1]}"
        peers = {"dcor": partial(_dcor, X, y)}  # its other fast method, mergesort, is slower
        yield Case(f"distance_correlation, {size}", partial(features.distance_correlation, X, y), peers, target)
        on_device = torch.from_numpy(X).to(device), torch.from_numpy(classes).to(device)
        yield Case(f"FeatureScores in batches of 256, {size}", partial(_streamed, *on_device, 256))
    for name, shape in (("mic", SMALL), ("mic", (2000, 8)), ("stability", SMALL), ("stability", (10_000, 16))):
        X, y, _ = _data(*shape)
        run = partial(features.select, X, y, method=name, k=2)
        yield Case(f"select {name}, {shape[0]:,} x {shape[1]}", run)
