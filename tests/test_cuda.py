"""These run wherever there is a GPU."""

import pytest
import torch

import lightning_evalkit as ek
from lightning_evalkit.tallies import chunks
from tests.catalog import SETUPS, assert_same, observed, part
from tests.lightning_models import Echo, loader, rows_of, trainer
from tests.test_accelerator import NEVER_WAIT

pytestmark = pytest.mark.cuda
every_setup = pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: setup.name)


def on_gpu(rows):
    return {name: values.cuda() for name, values in rows.items()}


def untied(setup):
    """Tied logits can round to different log-odds on two devices, so multiclass logits get no ties here."""
    rows = setup.rows()
    if setup.name == "multiclass-logits":
        rows["preds"] = rows["preds"].double() + 0.05 * torch.rand(90, 4, generator=torch.manual_seed(0))
    return rows


@every_setup
@pytest.mark.parametrize("deterministic", [False, True])
def test_cpu_and_cuda_agree(setup, deterministic, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    rows = untied(setup) | {"mask": torch.arange(90) % 7 > 0}
    torch.use_deterministic_algorithms(deterministic)
    try:
        values = observed(setup.fed(*(on_gpu(part(rows, index)) for index in torch.arange(90).split(32))))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same(setup, values, observed(setup.fed(rows)))


@pytest.mark.parametrize("setup", NEVER_WAIT, ids=lambda setup: setup.name)
def test_update_never_waits(setup, monkeypatch):
    monkeypatch.setattr(chunks, "DEVICE_BUDGET", 2000)
    rows = {name: values for name, values in setup.rows().items() if name != "group" or setup.task == "retrieval"}
    metrics = [
        spec for spec in setup.config.metrics if spec["metric"] not in ("demographic_parity", "equal_opportunity")
    ]
    evaluator, batch = ek.Evaluator(setup.config, metrics=metrics), on_gpu(rows)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(10):
            evaluator.update(**batch)
            evaluator.evaluation.fold()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert observed(evaluator)["count"] == 900


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_many_rows_spill_to_the_host_and_stay_exact(dtype, monkeypatch):
    monkeypatch.setattr(chunks, "DEVICE_BUDGET", 1 << 20)
    probs = torch.rand(3_000_000, generator=torch.manual_seed(0))
    probs, target, evaluator = probs.to(dtype), torch.rand(3_000_000) < probs, ek.Evaluator()
    for batch in zip(probs.cuda().split(100_000), target.cuda().split(100_000), strict=True):
        evaluator.update(*batch)
    assert evaluator.compute()["auroc"].is_cuda
    assert evaluator.result().to_dict() == ek.evaluate(probs, target).to_dict()


def last_rank_is_empty(rank, size, setup):
    mine = [on_gpu(part(untied(setup), slice(rank, None, size - 1)))] if rank < size - 1 else []
    return observed(setup.fed(*mine))


@every_setup
def test_nccl(setup, world):
    size = min(torch.cuda.device_count(), 3)
    if size < 2:
        pytest.skip("NCCL needs a GPU for each rank")
    for values in world.run(size, last_rank_is_empty, size, setup, backend="nccl"):
        assert_same(setup, values, observed(setup.fed(untied(setup))))


def nccl_collectives(rank):
    ranks = ek.combine.ranks.Ranks(1, 0, None, torch.device("cuda"))
    return ranks._exchange(b"abc", 4)


def test_nccl_carries_our_messages_on_one_gpu(world):
    assert world.run(1, nccl_collectives, backend="nccl") == [[b"abc "]]


def test_the_callback_on_a_gpu():
    rows = rows_of(101)
    (logged,) = trainer(ek.EvalCallback(), accelerator="gpu", precision="bf16-mixed").validate(Echo(), loader(rows))
    assert logged["val/auroc"] == ek.evaluate(rows["logits"], rows["target"], input_type="logits")["auroc"]
