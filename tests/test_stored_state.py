"""What a release stored must open in every later one. Never regenerate the files in fixtures/."""

from pathlib import Path

import pytest
import torch
from pytest import approx

import lightning_evalkit as ek

FIXTURES = Path(__file__).parent / "fixtures"

PROBS, TARGET = torch.tensor([0.125, 0.75, 0.25, 0.875, 0.625, 0.375]), torch.tensor([0, 1, 1, 1, 0, 0])
GROUP, IDS = list("aaabbb"), list("uvwxyz")
THIRDS = {"precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "auroc": 7 / 9}
MANY = torch.tensor([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [0.375, 0.125, 0.5], [0.25, 0.125, 0.625]]), [0, 1, 2, 0]

# For each stored metric: its options, what it was fed, and its values by hand.
STORED = {
    "binary": ({"keep_mistakes": 2}, (PROBS, TARGET, {"group": GROUP, "ids": IDS}), THIRDS),
    "bins": ({"bins": 64, "pos_label": 0}, (PROBS, TARGET, {"sample_weight": [2.0] * 6}), THIRDS),
    "dedupe": ({"dedupe": "ids"}, (PROBS.repeat(2), TARGET.repeat(2), {"ids": IDS * 2}), THIRDS),
    "multiclass": (
        {"task": "multiclass", "classes": ["a", "b", "c"], "metrics": ["accuracy", "auroc", "brier", "ece"]},
        (*MANY, {}),
        {"accuracy": 0.75, "auroc": (0.625 + 1 + 2 / 3) / 3, "brier": 2.125 / 4, "ece": 2.125 / 4},
    ),
    "multilabel": (
        {"task": "multilabel", "num_classes": 2, "metrics": ["accuracy", {"metric": "recall", "average": "samples"}]},
        ([[1, 0], [1, 1]], [[1, 1], [1, 1]], {}),
        {"accuracy": 0.5, "recall": 0.75},
    ),
    "regression": (
        {"task": "regression", "metrics": ["mae", "r2"]},
        ([1.0, 2, 4], [1.0, 2, 3], {}),
        {"mae": 1 / 3, "r2": 0.5},
    ),
    "retrieval": ({"task": "retrieval", "metrics": ["mrr"]}, (PROBS, 1 - TARGET, {"group": GROUP}), {"mrr": 5 / 12}),
    "clustering": (
        {"task": "clustering"},
        ([[0.0], [2], [10], [12]], [0, 0, 1, 1], {}),
        {"silhouette": (9 / 11 + 7 / 9) / 2, "calinski_harabasz": 50},
    ),
}


def fed(name):
    options, (preds, target, keywords), _ = STORED[name]
    metric = ek.Evaluator(**options)
    metric.update(preds, target, **keywords)
    metric.persistent(True)
    return metric


@pytest.mark.parametrize("name", STORED)
def test_format_1_opens_and_merges_with_new_rows(name):
    metric = ek.Evaluator(**STORED[name][0])
    metric.load_state_dict(torch.load(FIXTURES / "format_1.pt", weights_only=True)[name])
    assert metric.result().to_dict() == approx(STORED[name][2])
    if name == "binary":
        assert [mistake.id for mistake in metric.result().mistakes()] == ["w", "y"]
        assert metric.result().groups.table()["recall"].tolist() == [0.5, 1]
    metric.merge_state(fed(name))
    assert metric.result().count == fed(name).result().count * (1 if name == "dedupe" else 2)


def test_format_1_of_the_callback_opens():
    callback = ek.EvalCallback(threshold={"recall": 0.95})
    callback.load_state_dict(torch.load(FIXTURES / "format_1.pt", weights_only=True)[callback.state_key])
    assert callback.threshold == ek.Threshold((41.5,), "logits", fitted=True)


def test_a_newer_format_or_another_config_is_refused_and_nothing_is_lost():
    metric, state = fed("binary"), fed("binary").state_dict()
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        metric.load_state_dict({"tallies": state["tallies"] | {"format": 2}})
    for options, key in [
        ({"pos_label": 0}, "pos_label"),
        ({"threshold": 0.3}, "threshold"),
        ({"input_type": "logits"}, "input_type"),
    ]:
        other = ek.Evaluator(keep_mistakes=2, **options)
        with pytest.raises(ValueError, match=f"differ in {key}"):
            other.load_state_dict(state)
        with pytest.raises(ValueError, match=f"differ in {key}"):
            metric.merge_state(other)
    assert metric.result().count == 6


def test_state_is_stored_only_when_persistent_and_loading_replaces_it():
    module = torch.nn.ModuleDict({"f1": ek.F1Score()})
    module["f1"].update(PROBS, TARGET)
    assert module.state_dict() == {}
    module["f1"].persistent(True)
    state = module.state_dict()
    module["f1"].update(PROBS, TARGET)
    module.load_state_dict(state)
    assert module["f1"].result().count == 6


def test_format_1_indexes_a_histogram_by_the_bits_of_the_negated_score():
    """A histogram is too large for the fixture."""
    metric = ek.AUROC()
    metric.update(torch.full((400_000,), 0.5, dtype=torch.bfloat16), torch.ones(400_000))
    histogram = metric.metric_state["tallies"]["histograms"]["bfloat16"]
    assert histogram.shape == (1, 65_536, 2)
    assert histogram[0, 0xBF00].tolist() == [0, 400_000]
