"""The accelerator's route without an accelerator. Meta tensors have no values, so any wait for one fails."""

import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch.utils._python_dispatch import TorchDispatchMode

import lightning_evalkit as ek
from lightning_evalkit.combine.ranks import backend_device
from lightning_evalkit.kernels import tensors
from lightning_evalkit.tallies import chunks
from tests.catalog import SETUPS

# Groups and clusters are found by value, so their folds wait, and they are left out here.
NEVER_WAIT = [setup for setup in SETUPS if setup.task != "clustering"]


class Launches(TorchDispatchMode):
    """Records the operators that do work, and stands in for the copy to the host that meta tensors cannot make."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if name in ("index_put", "index_put_"):
            assert all(index is None or index.dtype != torch.bool for index in args[1]), "a masked write waits"
        on_device = any(isinstance(arg, torch.Tensor) and arg.is_meta for arg in args)
        if name in ("to", "_to_copy") and on_device and "cpu" in map(str, (*args[1:], *kwargs.values())):
            assert kwargs.get("non_blocking") or any(arg is True for arg in args), "a blocking copy waits"
            return torch.empty(args[0].shape, dtype=args[0].dtype)
        if not op.is_view and name != "empty":
            self.names.append(name)
        return op(*args, **kwargs)


def on_meta(setup, dtype, extras):
    rows = setup.rows()
    if setup.task != "retrieval":
        rows.pop("group", None)
    rows["preds"] = rows["preds"].to(dtype)
    if extras:
        rows |= {"mask": torch.ones(90), "ids": torch.arange(90)}
        rows |= {"sample_weight": torch.ones(90)} if setup.takes_weights else {}
    metrics = [
        spec for spec in setup.config.metrics if spec["metric"] not in ("demographic_parity", "equal_opportunity")
    ]
    return {name: values.to("meta") for name, values in rows.items()}, metrics


@pytest.mark.parametrize("setup", NEVER_WAIT, ids=lambda setup: setup.name)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("extras", [{}, {"ignore_index": -100}, {"dedupe": "ids"}], ids=["plain", "masked", "dedupe"])
def test_neither_update_nor_fold_waits(setup, dtype, extras):
    rows, metrics = on_meta(setup, dtype, extras)
    evaluator = ek.Evaluator(setup.config, metrics=metrics, **extras)
    with Launches():
        for _ in range(2):
            evaluator.update(**rows)
            evaluator.evaluation.fold()
    tallies = evaluator.evaluation.tallies
    assert tallies.kept if "dedupe" in extras else tallies.sums.values["rows"].is_meta


def test_the_check_itself_catches_a_wait():
    evaluator, rows = ek.Evaluator(), torch.ones(4, device="meta")
    evaluator.update(rows, rows, group=rows.long())
    with pytest.raises((RuntimeError, NotImplementedError)), Launches():
        evaluator.evaluation.fold()


def test_a_staged_update_is_two_launches():
    evaluator, preds, target = ek.Evaluator(), torch.ones(64, device="meta"), torch.ones(64, device="meta")
    with Launches() as launches:
        for _ in range(10):
            evaluator.update(preds, target)
    assert launches.names == ["clone"] * 20


def test_large_batches_histograms_and_other_labels_do_not_wait():
    evaluator = ek.Evaluator(classes={-1: "no", 1: "yes"})
    with Launches():
        evaluator.update(*torch.ones(2, 1 << 23, dtype=torch.bfloat16, device="meta"))
    assert evaluator.evaluation.tallies.scores.histograms["bfloat16"].is_meta


def test_kept_scores_move_to_the_host_without_waiting(monkeypatch):
    waits = []
    monkeypatch.setattr(torch.accelerator, "synchronize", waits.append)
    evaluator, rows = ek.AUROC(), torch.ones(10_000_000, device="meta")
    with Launches():
        for _ in range(20):
            evaluator.update(rows, rows)
    assert not waits
    kept = evaluator.evaluation.tallies.scores.chunks.read()
    assert waits == [torch.device("meta")]
    assert 0 < sum(chunks.size_of(chunk) for chunk in kept if chunk["keys"].is_meta) <= chunks.DEVICE_BUDGET
    assert sum(map(chunks.size_of, kept)) == 10**9


def test_compute_has_no_loop_over_classes(monkeypatch):
    monkeypatch.setattr(tensors, "HOST_ROUTE", False)
    counts = []
    for classes in (10, 200):
        evaluator = ek.Evaluator(task="multiclass", num_classes=classes, zero_division=0)
        evaluator.update(torch.eye(classes), torch.arange(classes))
        with Launches() as launches:
            evaluator.compute()
        counts.append(len(launches.names))
    assert counts[1] <= counts[0] + 5


@pytest.mark.parametrize("seed", range(10))
def test_one_column_of_mixed_dtypes_zeros_and_infinities_is_ranked_exactly(seed, route):
    values = torch.tensor([-torch.inf, -1, -0.0, 0, 1, 1 + 1e-12, 2, torch.inf], dtype=torch.float64)
    generator, evaluator = torch.manual_seed(seed), ek.Evaluator(metrics=["auroc", "ap"], input_type="scores")
    dtypes = (torch.float32, torch.bfloat16, torch.float64)
    scores = [values[torch.randint(8, (30,), generator=generator)].to(dtype) for dtype in dtypes]
    # The float64 batch has no positives, yet its negatives must not be rounded to the cuts' precision.
    target = (torch.rand(90, generator=generator) < 0.5) & (torch.arange(90) < 60)
    for batch in zip(scores, target.split(30), strict=True):
        evaluator.update(*batch)
    finite = torch.cat([each.double() for each in scores]).clamp(-9, 9)
    expected = {"auroc": roc_auc_score(target, finite), "ap": average_precision_score(target, finite)}
    assert evaluator.result().to_dict() == pytest.approx(expected, rel=1e-12)


def test_collectives_go_where_the_backend_needs_them():
    cpu, second_gpu = torch.device("cpu"), torch.device("cuda", 1)
    assert backend_device("cpu:gloo,cuda:gloo", second_gpu) == cpu
    assert backend_device("cpu:gloo,cuda:nccl", second_gpu) == cpu
    assert backend_device("cuda:nccl", second_gpu) == second_gpu
    assert backend_device("cuda:nccl", cpu) == torch.device("cuda")  # a rank that saw no batch
