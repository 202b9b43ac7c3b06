"""Our classes inside torchmetrics' own machinery."""

import pytest
import torch
import torchmetrics
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics.wrappers import BootStrapper, ClasswiseWrapper, MetricTracker, MinMaxMetric, Running

import lightning_evalkit as ek
from lightning_evalkit import registry

PROBS, TARGET = torch.tensor([0.1, 0.8, 0.3, 0.9]), torch.tensor([0, 1, 1, 1])


def test_tracker_finds_the_best_step_in_each_direction():
    tracker = MetricTracker(
        torchmetrics.MetricCollection([ek.Recall(), ek.FalseNegativeRate()]),
        maximize=None if torchmetrics.__version__ >= "1.7" else [True, False],
    )
    for shift in (-0.1, 0.1, 0.0):
        tracker.increment()
        tracker.update(PROBS + torch.tensor([0, 0, 3 * shift, 0]), TARGET)
    best, step = tracker.best_metric(return_step=True)
    assert (best, step) == ({"Recall": 1, "FalseNegativeRate": 0}, {"Recall": 1, "FalseNegativeRate": 1})


def test_wrappers_and_arithmetic():
    classwise = ClasswiseWrapper(ek.Recall(average="none"), labels=["no", "yes"])
    composed, extremes, resampled = (
        1 - ek.Recall(),
        MinMaxMetric(ek.Recall()),
        BootStrapper(ek.Recall(), 5, sampling_strategy="multinomial"),
    )
    for metric in (classwise, composed, extremes):
        metric.update(PROBS, TARGET)
    resampled.update(torch.ones(50), torch.ones(50))
    assert classwise.compute() == {"recall_no": 1, "recall_yes": 2 / 3}
    assert composed.compute().item() == pytest.approx(1 / 3)
    assert extremes.compute()["raw"] == 2 / 3
    assert resampled.compute()["mean"] == 1


def test_a_wrapper_that_would_lose_the_rows_is_refused():
    running = Running(ek.Recall(), window=2)
    running.update(PROBS, TARGET)
    with pytest.raises(TypeError, match="merge_state"):
        running.compute()


def test_curve_classes_give_a_list_for_each_class():
    precision, recall, _ = ek.PrecisionRecallCurve(task="multiclass", num_classes=2)(
        torch.stack([1 - PROBS, PROBS], 1), TARGET
    )
    assert [curve.tolist() for curve in recall] == [[0, 1, 1], [0, 1 / 3, 2 / 3, 1, 1]]
    assert precision[0].tolist() == [1, 1, 0.25]


class Operators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += 1
        return op(*args, **(kwargs or {}))


def test_forward_costs_the_same_however_long_the_history():
    metric, counts = ek.AUROC(), []
    for _ in range(200):
        with Operators() as operators:
            metric(PROBS, TARGET)
        counts.append(operators.count)
    assert counts[-1] <= counts[1]


def test_update_and_forward_inside_a_compiled_function():
    metric = ek.Recall()

    def step(probs):
        metric.update(probs * 1, TARGET)
        return metric(probs * 0, TARGET) + 1

    step = torch.compile(step, backend="eager")
    assert [step(PROBS).item() for _ in range(3)] == [1] * 3
    assert metric.compute() == 1 / 3


def test_torchmetrics_class_names_point_to_ours():
    with pytest.raises(AttributeError, match=r"F1Score\(task='multiclass', num_classes"):
        ek.MulticlassF1Score  # noqa: B018
    with pytest.raises(ek.ConfigError, match="applies to accuracy"):
        ek.Precision(task="multiclass", num_classes=3, top_k=2)


def test_a_formula_of_ones_own(monkeypatch):
    monkeypatch.setitem(registry._by_task, "binary", dict(registry._by_task["binary"]))

    @ek.register("cost", on="counts", higher_is_better=False, tasks=["binary"], bounds=(0, 100))
    def cost(c, *, miss: float = 5):
        return c.fp + miss * c.fn, c.tp + c.fp + c.fn + c.tn

    @ek.register("clean_hits", on="ranking", tasks=["binary"])
    def clean_hits(table):
        return table.sum(lambda step: step.fp == 0) / table.positives

    class Cost(ek.SingleMetric, formula="cost"): ...

    result = ek.evaluate([0.4, 0.8, 0.3, 0.9], TARGET, metrics=[{"metric": "cost", "miss": 2}, "clean_hits"])
    assert result.to_dict() == {"cost": 0.5, "clean_hits": 2 / 3}
    assert Cost()(PROBS, TARGET) == 1.25
    assert ek.EvalCallback(metrics=["cost"]).monitor("cost") == {"monitor": "val/cost", "mode": "min"}
    with pytest.raises(ValueError, match="already"):
        ek.register("f1", on="counts")(cost)
