"""Each shortcut that is taken for speed gives what the plain way gives."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import lightning_evalkit as ek
from lightning_evalkit.sklearn import f1_score
from lightning_evalkit.tallies.scores import key_bins
from tests import scikit as sk
from tests.catalog import SETUPS, assert_same, observed

BINARY = [setup for setup in SETUPS if setup.task == "binary"]


def without_fairness(setup, **options):
    metrics = [m for m in setup.config.metrics if m["metric"] not in ("demographic_parity", "equal_opportunity")]
    return ek.Evaluator(setup.config, metrics=metrics, **options)


def counting_repeats(evaluator, dtype=torch.bfloat16):
    """Give it enough rows that it turns to a histogram, and return them."""
    preds = torch.rand(400_000, generator=torch.manual_seed(0))
    rows = preds.to(dtype), (torch.rand(400_000) < preds).long()
    evaluator.update(*rows)
    return rows


@pytest.mark.parametrize("setup", BINARY, ids=lambda setup: setup.name)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("options", [{}, {"nan_policy": "omit", "ignore_index": -100}], ids=["plain", "omit"])
def test_repeated_16_bit_rows_count_as_they_do_in_float32(setup, dtype, options):
    evaluator, rows = without_fairness(setup, **options), setup.rows(3000)
    preds, target = rows["preds"].to(dtype), rows["target"]
    batches = [(preds, target.to(kind)) for kind in (torch.int64, torch.bool, torch.float32)]
    if options:
        batches += [(preds.where(preds > 0.3, torch.nan), target), (preds, target.where(preds > 0.3, -100))]
    first = counting_repeats(evaluator, dtype)
    for batch in batches:
        evaluator.update(*batch)
        evaluator.evaluation._unstage()
    assert bool(evaluator.evaluation.repeats._counts) == ("keep_mistakes" not in setup.options)
    wide = without_fairness(setup, **options)
    for preds, target in (first, *batches):
        wide.update(preds.float(), target)
    assert_same(setup, observed(evaluator.clone()), observed(wide))
    assert evaluator.metric_state["tallies"]["sums"]["rows"].dtype == torch.int64


def test_repeated_rows_agree_with_scikit_learn_and_each_nan_is_counted():
    evaluator = ek.Evaluator(metrics=["f1", "auroc"])
    preds, target = counting_repeats(evaluator)
    evaluator.update(preds, target)
    result, scores = evaluator.result(), preds.float()
    assert result["auroc"] == pytest.approx(sk.roc_auc_score(target, scores), abs=1e-12)
    assert result["f1"] == pytest.approx(sk.f1_score(target, scores >= 0.5), abs=1e-12)
    assert result.count == 800_000
    evaluator.update(torch.full_like(preds[:7], torch.nan), target[:7])
    with pytest.warns(ek.EvalWarning, match="7 of 800007 rows have NaN"):
        evaluator.compute()


@pytest.mark.parametrize(("score", "label", "named"), [(3, 1, "3"), (0.5, 2, "2"), (0.5, 0.25, "0.25")])
def test_a_wrong_value_among_repeated_rows_is_raised(score, label, named):
    evaluator = ek.Evaluator()
    counting_repeats(evaluator)
    evaluator.update(torch.tensor([score], dtype=torch.bfloat16), torch.tensor([label]))
    with pytest.raises(ek.InputError, match=f"holds {named},"):
        evaluator.compute()


AS_MODELS_GIVE_THEM = {
    "offset": lambda values: torch.cat([values, values])[len(values) :],
    "strided": lambda values: torch.stack([values, values], -1)[..., 1],
    "column-major": lambda values: values.movedim(0, -1).contiguous().movedim(-1, 0),
    "lazily negated": lambda values: torch._neg_view(-values) if values.is_floating_point() else values,
    "unsigned": lambda values: values if values.is_floating_point() else values.to(torch.uint16),
    "with a graph": lambda values: values.clone().requires_grad_() * 1 if values.is_floating_point() else values,
}


@pytest.mark.parametrize("form", AS_MODELS_GIVE_THEM)
@pytest.mark.parametrize("size", [10, 30_000], ids=["staged", "large"])
def test_a_batch_like_an_earlier_one_is_read_as_that_was(form, size, route):
    preds = torch.rand(3 * size, 3, generator=torch.manual_seed(0))
    target, metric = torch.arange(3 * size) % 3, ek.F1Score(task="multiclass", num_classes=3)
    for batch in zip(preds.split(size), target.split(size), strict=True):
        metric.update(*map(AS_MODELS_GIVE_THEM[form], batch))
    assert metric.compute() == pytest.approx(sk.f1_score(target, preds.argmax(1), average="macro"), abs=1e-12)


@pytest.mark.parametrize("size", [4, 70_000], ids=["staged", "large"])
@pytest.mark.parametrize("name", ["preds", "target", "mask"])
def test_a_sparse_batch_is_refused_after_a_dense_one_too(name, size):
    metric, batch = ek.Accuracy(), dict.fromkeys(["preds", "target", name], torch.ones(size))
    metric.update(**batch)
    with pytest.raises(ek.InputError, match="dense"):
        metric.update(**batch | {name: batch[name].to_sparse()})
    assert metric.result().count == size


def test_a_large_lazily_negated_tensor_is_cut_by_its_values():
    probs = torch.tensor([0.2, 0.8]).repeat(40_000)
    assert ek.evaluate(torch._neg_view(-probs), probs > 0.5)["f1"] == 1


def test_only_repeats_are_summed_as_integers():
    truth, guess, weights = [0] * 10 + [1] * 2, [0] * 9 + [1] * 3, np.full(12, 17 * 10**17)
    assert f1_score(truth, guess, sample_weight=weights, average="macro") == pytest.approx((18 / 19 + 4 / 5) / 2)
    generator = torch.manual_seed(0)
    first, second, chance, kept = torch.rand(4, 50, 3, generator=generator)
    options = {"mask": kept < 0.8, "task": "multilabel", "num_classes": 3, "metrics": ["lrap"], "resamples": 50}
    expected = ek.compare(first, second, chance < first, **options)["lrap"]
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert ek.compare(first, second, chance < first, **options)["lrap"] == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_tensor_without_memory_is_read_as_zeros():
    metric = ek.Accuracy()
    for _ in range(2):
        metric.update(torch._efficientzerotensor(4), torch.tensor([0, 0, 0, 1]))
    assert metric.compute() == 0.75


@pytest.mark.parametrize("shape", [(4,), (4, 5)], ids=["broadcast", "whole"])
def test_keywords_of_later_batches_are_their_own(shape):
    generator, metric = torch.manual_seed(0), ek.Accuracy()
    preds, target = torch.rand(2, 6, 4, 5, generator=generator) > 0.5
    weights, masks = torch.rand(6, *shape), torch.rand(6, *shape) > 0.3
    for index in range(6):
        keywords = {"sample_weight": weights[index], "mask": masks[index] if index % 3 else None}
        metric.update(preds[index], target[index], **keywords)
    masks[::3] = True
    counted = (weights * masks).view(6, 4, -1).expand(6, 4, 5).double()
    assert metric.compute() == pytest.approx(float((counted * (preds == target)).sum() / counted.sum()), abs=1e-12)


def test_an_ambiguous_shape_follows_the_latest_clear_one():
    metric, square = ek.Accuracy(task="multiclass", num_classes=3), torch.eye(3)[torch.tensor([[1, 2, 0]])]
    metric.update(square[:, :2], torch.tensor([[1, 2]]))
    metric.update(square, torch.tensor([[1, 2, 0]]))
    metric.update(square.mT[..., :2], torch.tensor([[1, 2]]))
    metric.update(square.mT.contiguous(), torch.tensor([[1, 2, 0]]))
    assert metric.compute() == 1


class LargestCopy(TorchDispatchMode):
    cells = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        made = op(*args, **(kwargs or {}))
        if isinstance(made, torch.Tensor) and op.overloadpacket.__name__ in ("clone", "_to_copy"):
            self.cells = max(self.cells, made.numel())
        return made


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_shifted_token_logits_are_not_copied_whole(dtype):
    logits = torch.randn(4, 101, 4000, generator=torch.manual_seed(0)).to(dtype)
    guesses = logits.float().numpy().argmax(-1)[:, :-1]
    target = torch.from_numpy(guesses).where(torch.arange(100) % 4 > 0, torch.from_numpy(guesses + 1) % 4000)
    metric = ek.Accuracy(task="multiclass", num_classes=4000)
    with LargestCopy() as copies:
        metric.update(logits[:, :-1], target)
    assert metric.compute() == 0.75
    assert copies.cells < logits.numel() / 4


@pytest.mark.parametrize("kind", ["probs", "logits", "scores"])
@pytest.mark.parametrize("bins", [2, 4096, 1 << 20])
def test_bins_by_leading_bits_are_those_of_a_binary_search(kind, bins):
    buckets, rng = key_bins(bins, kind), np.random.default_rng(0)
    edges = buckets.edges.numpy()
    anything = rng.integers(1 << 32, size=50_000, dtype=np.uint32).view(np.float32)
    anything = anything[~np.isnan(anything)]
    near = rng.choice(edges, 10_000)
    values = np.concatenate([anything, near, np.nextafter(near, -np.inf), np.nextafter(near, np.inf), [0, -0.0]])
    values = values.astype(np.float32)
    assert np.array_equal(buckets.of(torch.from_numpy(values)), edges.searchsorted(values))


def test_equal_options_share_a_plan_and_lookalikes_do_not():
    assert ek.Evaluator(threshold=1).evaluation.plan is ek.Evaluator(threshold=1).evaluation.plan
    with pytest.raises(ek.ConfigError, match="takes a number"):
        ek.Evaluator(threshold=True)


def test_changing_a_list_or_a_file_reaches_only_later_metrics(tmp_path):
    metrics, file = [{"metric": "recall", "at": {"fpr": 0}}], tmp_path / "eval.yaml"
    first = ek.Evaluator(metrics=metrics)
    metrics[0]["at"]["fpr"] = 1
    rows = [0.9, 0.6, 0.4], [1, 0, 1]
    assert (first(*rows)["recall"], ek.evaluate(*rows, metrics=metrics)["recall"]) == (0.5, 1)
    for label in (0, 1):
        file.write_text(f"pos_label: {label}")
        assert ek.Evaluator(file).config.pos_label == label


def test_changing_one_metrics_config_reaches_no_other():
    for metric in (first := ek.Evaluator(metrics=["jaccard"]), first.clone()):
        metric.config.metrics.append("auroc")
    assert list(ek.evaluate([0.2, 0.9], [0, 1], metrics=["jaccard"])) == ["jaccard"]
    assert ek.Evaluator(metrics=["jaccard"]).config.metrics == ["jaccard"]


@pytest.mark.parametrize("deep", [False, True])
def test_a_config_copied_with_changes_follows_them(deep):
    config, rows = ek.Config(metrics=["recall"], input_type="probs"), ([0.1, 0.7, 0.95], [0, 1, 1])
    assert ek.evaluate(*rows, config.model_copy(update={"threshold": 0.9}, deep=deep))["recall"] == 0.5
    assert ek.evaluate(*rows, config)["recall"] == 1


def test_options_that_cannot_be_pickled_still_work():
    assert list(ek.evaluate([0.2, 0.9], [0, 1], metrics={"f1": None}.keys())) == ["f1"]


def test_a_formula_that_is_registered_again_is_used(monkeypatch):
    monkeypatch.setitem(ek.registry._by_task, "binary", dict(ek.registry._by_task["binary"]))
    for constant in (1, 2):
        ek.register("redefined", on="counts", tasks=["binary"])(lambda c, constant=constant: c.tp * 0 + constant)
        assert ek.evaluate([0.2, 0.9], [0, 1], metrics=["redefined"])["redefined"] == constant


def test_a_dropped_metric_frees_its_rows_without_a_collection():
    gc.disable()
    try:
        metric = ek.AUROC()
        metric.update(torch.rand(8), torch.ones(8))
        kept = [weakref.ref(each.evaluation) for each in (metric, metric.clone())]
        del metric
        assert [each() for each in kept] == [None, None]
    finally:
        gc.enable()
