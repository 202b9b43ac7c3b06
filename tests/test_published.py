"""Values that their sources print. The data is not ours to ship, so these skip without EVALKIT_DATA."""

import numpy as np
import pytest

import lightning_evalkit as ek
from tests import scikit as sk

Z = 1.959963984540054
MARKERS = ["wfns", "ndka", "s100b"]


def marker(data, name, **options):
    return ek.evaluate(data[name], data.outcome == "Poor", input_type="scores", **{"metrics": ["auroc"], **options})


@pytest.mark.parametrize("name", MARKERS)
def test_asah_auc_and_delong_variance(public, name):
    result = marker(public.table("asah"), name)
    low, high, method = result.interval("auroc")
    assert result["auroc"] == public.published("asah", f"auc {name}")
    assert ((high - low) / 2 / Z) ** 2 == public.published("asah", f"delong_var {name}")
    assert method == "delong"


@pytest.mark.parametrize("which", ["ndka", "s100b", "ndka gender=Female"])
def test_asah_intervals(public, which):
    data = public.table("asah")
    result = ek.evaluate(
        data[which.split()[0]], data.outcome == "Poor", input_type="scores", metrics=["auroc"], group=data.gender
    )
    low, high, _ = (result.groups["Female"] if "Female" in which else result).interval("auroc")
    assert (low, high) == tuple(public.published("asah", f"delong_ci95_{end} {which}") for end in ("low", "high"))


@pytest.mark.parametrize(("a", "b"), [("wfns", "s100b"), ("wfns", "ndka"), ("ndka", "s100b")])
def test_asah_paired_tests(public, a, b):
    data = public.table("asah")
    found = ek.compare(data[a], data[b], data.outcome == "Poor", input_type="scores", metrics=["auroc"])["auroc"]
    z = found.difference / ((found.high - found.low) / 2 / Z)
    for quantity, value in {"z": z, "p": found.p_value, "ci95_low": found.low, "ci95_high": found.high}.items():
        assert value == public.published("asah", f"paired_{quantity} {a}-{b}")


def test_asah_partial_areas_and_youden(public):
    data = public.table("asah")
    for name in ("wfns", "ndka"):
        for low, high in ((0, 0.1), (0.1, 0.2)):
            area = marker(
                data, name, metrics=[{"metric": "auroc", "min_fpr": low, "max_fpr": high, "standardize": False}]
            )
            assert area["auroc"] == public.published("asah", f"partial_auc_raw fpr={low}..{high} {name}")
    standardised = marker(data, "wfns", metrics=[{"metric": "auroc", "max_fpr": 0.1}])["auroc"]
    assert standardised == public.published("asah", "partial_auc_mcclish max_fpr=0.1 wfns")
    best = marker(data, "s100b", threshold={"maximize": "youden"}, metrics=["sensitivity", "specificity"])
    for name, value in best.items():
        assert value == public.published("asah", f"youden_{name} s100b")
    cut = float(best.threshold)
    assert (cut + data.s100b[data.s100b < cut].max()) / 2 == public.published("asah", "youden_threshold_midpoint s100b")


@pytest.mark.parametrize(("k", "n"), [(81, 263), (15, 148), (0, 20), (1, 29)])
def test_newcombe_wilson_limits(public, k, n):
    low, high, _ = ek.evaluate(np.arange(n) < k, np.ones(n), metrics=["recall"]).interval("recall")
    assert (low, high) == tuple(public.published("newcombe1998", f"wilson_{end} {k}/{n}") for end in ("low", "high"))


def test_fawcett_and_pathology(public):
    data = public.table("fawcett2006")
    assert ek.AUROC()(data.score, data.label) == public.published("fawcett2006", "auc")
    data = public.table("pathology") == "norm"
    result = ek.evaluate(
        data.scan,
        data.pathology,
        classes=["abnorm", "norm"],
        pos_label="abnorm",
        metrics=["sensitivity", "specificity", "ppv"],
    )
    for value, quantity in zip(result.values(), ["sensitivity (231/258)", "specificity (54/86)", "ppv"], strict=True):
        assert value == public.published("pathology", quantity)


def test_two_class_example(public):
    data, both = public.table("two_class_example"), ["auc", "ap", "precision", "recall", "f1", "mcc"]
    rows = data[["Class1", "Class2"]], data.truth == "Class2"
    for name, value in ek.evaluate(*rows, pos_label=0, metrics=[*both, "accuracy", "kappa", "brier"]).items():
        assert value == public.published("two_class_example", name)
    for name, value in ek.evaluate(*rows, pos_label=0, metrics=both, sample_weight=data.weight).items():
        assert value == public.published("two_class_example", f"{name} sample_weight=weight")


def test_hpc_cv(public):
    data, classes = public.table("hpc_cv"), ["VF", "F", "M", "L"]
    entries = {
        "precision macro": {"metric": "precision"},
        "precision micro": {"metric": "precision", "average": "micro"},
        "auc_ovr macro": {"metric": "auroc"},
        "auc_ovr weighted": {"metric": "auroc", "average": "weighted"},
        "ap macro": {"metric": "ap"},
        "f1 macro": {"metric": "f1"},
        "mcc": {"metric": "mcc"},
        "auc_hand_till": {"metric": "auroc", "multi_class": "ovo"},
    }
    config = ek.Config(
        task="multiclass", classes=classes, metrics=[entry | {"name": name} for name, entry in entries.items()]
    )
    rows = data[classes], data.obs.map(classes.index), config
    result, weighted = ek.evaluate(*rows, group=data.Resample), ek.evaluate(*rows, sample_weight=data.weight)
    for name in list(entries)[:-1]:
        assert result[name] == public.published("hpc_cv", name)
    for name in ("auc_ovr macro", "f1 macro"):
        assert weighted[name] == public.published("hpc_cv", f"{name} sample_weight=weight")
    assert len(result.groups) == 10
    for fold, each in result.groups.items():
        assert each["auc_hand_till"] == public.published("hpc_cv", f"auc_hand_till {fold}")
    late = ek.evaluate(*rows, mask=data.Resample >= "Fold06")
    assert late["auc_hand_till"] == public.published("hpc_cv", "auc_hand_till Fold06..Fold10")


def test_real_predictions(public):
    imdb, cifar, imagenet, hiv = map(
        public.table, ["imdb_predictions", "cifar10_predictions", "imagenet_predictions", "rocr_hiv"]
    )
    assert ek.Accuracy()(imdb.p1, imdb.label) == 0.89576
    probs = cifar.filter(regex=r"p\d")
    result = ek.evaluate(probs, cifar.label, task="multiclass", num_classes=10)
    assert result["auroc"] == pytest.approx(sk.roc_auc_score(np.eye(10)[cifar.label], probs), abs=1e-14)
    f1 = ek.F1Score(task="multiclass", num_classes=1000)(imagenet.predicted, imagenet.label)
    assert f1 == pytest.approx(sk.f1_score(imagenet.label, imagenet.predicted, average="macro"), abs=1e-14)
    area = ek.AUROC(classes={-1: "no", 1: "yes"}, input_type="scores")(hiv.svm, hiv.label)
    assert area == pytest.approx(sk.roc_auc_score(hiv.label, hiv.svm), abs=1e-14)


def test_solubility_and_iris(public):
    data = public.table("solubility_test")
    errors = ek.evaluate(
        data.prediction, data.solubility, task="regression", metrics=["mae", "rmse"], sample_weight=data.weight
    )
    for name, value in errors.items():
        assert value == public.published("solubility_test", f"{name} sample_weight=weight")
    data = public.table("iris")
    for name, value in ek.evaluate(data.iloc[:, :4], data.kmeans3, task="clustering").items():
        assert value == public.published("iris", f"{name} kmeans3")


def test_trec_eval(public):
    data = public.table("trec_run").sample(frac=1, random_state=0)
    cutoffs = [(name, k) for name in ("precision", "recall") for k in (5, 10, 20, 100)] + [("map", 10)]
    evaluator = ek.Evaluator(
        task="retrieval", metrics=["map", "mrr", *({"metric": m, "top_k": k, "name": f"{m}@{k}"} for m, k in cutoffs)]
    )
    for start in range(0, len(data), 64):
        batch = data[start : start + 64]
        evaluator.update(batch.score, batch.relevant, group=batch["query"], ids=batch.doc, n_relevant=batch.n_relevant)
    for name, value in evaluator.compute().items():
        assert value == public.published("trec_run", name)
