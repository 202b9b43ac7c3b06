"""Laws that hold for every registered metric."""

import copy
import io
import pickle

import pytest
import torch

import lightning_evalkit as ek
from lightning_evalkit import registry
from lightning_evalkit.combine import columns, sweep
from lightning_evalkit.inputs import staging
from lightning_evalkit.kernels import tensors
from lightning_evalkit.metrics import evaluation
from lightning_evalkit.tallies import chunks
from tests.catalog import SETUPS, assert_same, observed, part

pytestmark = pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: setup.name)


def ungrouped(setup):
    """Fairness metrics need groups, and everything else has a quicker path without them."""
    rows = setup.rows()
    return rows if setup.task in ("binary", "retrieval") else {name: rows[name] for name in ("preds", "target")}


@pytest.mark.parametrize("size", [1, 7, 64])
def test_order_and_batching_change_nothing(setup, size, monkeypatch):
    for rows in (setup.rows(), ungrouped(setup)):
        expected = observed(setup.fed(rows))
        batches = [part(rows, index) for index in torch.randperm(90, generator=torch.manual_seed(size)).split(size)]
        with monkeypatch.context() as patch:
            patch.setattr(staging, "CAPACITY", 1500)
            patch.setattr(evaluation, "LARGEST_STAGED", 30)
            patch.setattr(evaluation, "_HOST_FOLD", 50)
            patch.setattr(chunks, "_SLABS_FROM", 100)
            assert_same(setup, observed(setup.fed(*batches)), expected)


def test_a_sort_for_each_column_agrees_with_a_search(setup, monkeypatch):
    for mask in (None, torch.arange(90) % 5 > 0):
        evaluator = setup.fed(setup.rows() | {"mask": mask}, setup.rows(seed=1))
        expected = observed(evaluator)
        with monkeypatch.context() as patch:
            patch.setattr(sweep, "_LONG_COLUMN", 1)
            patch.setattr(columns, "BLOCK_CELLS", 500)
            assert_same(setup, observed(evaluator), expected)


def test_the_accelerator_route_agrees(setup, monkeypatch):
    for rows in (setup.rows(), ungrouped(setup)):
        rows["mask"] = torch.arange(90) % 5 > 0
        expected = observed(setup.fed(rows))
        with monkeypatch.context() as patch:
            patch.setattr(tensors, "HOST_ROUTE", False)
            assert_same(setup, observed(setup.fed(part(rows, slice(40)), part(rows, slice(40, 90)))), expected)


def test_merging_equals_one_pass_and_leaves_its_input_alone(setup):
    rows = setup.rows()
    empty, first, rest = setup.fed(), setup.fed(part(rows, slice(1))), setup.fed(part(rows, slice(1, 90)))
    before = observed(rest)
    for other in (rest, setup.fed(), first.metric_state):
        empty.merge_state(other)
    assert_same(setup, observed(empty), observed(setup.fed(rows)))
    empty.update(**rows)
    observed(empty)
    assert_same(setup, observed(rest), before)


def through_state_dict(evaluator):
    evaluator.persistent(True)
    torch.save(evaluator.state_dict(), file := io.BytesIO())
    file.seek(0)
    loaded = ek.Evaluator(evaluator.config)
    loaded.load_state_dict(torch.load(file, weights_only=True))
    return loaded


@pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, ek.Evaluator.clone, lambda metric: pickle.loads(pickle.dumps(metric)), through_state_dict],
    ids=["deepcopy", "clone", "pickle", "state_dict"],
)
def test_a_copy_carries_on_by_itself(setup, copied):
    rows = setup.rows()
    original = setup.fed(part(rows, slice(50)))
    twin = copied(original)
    twin.update(**part(rows, slice(50, 90)))
    assert_same(setup, observed(twin), observed(setup.fed(rows)))
    assert observed(original)["count"] == 50


def test_compute_can_be_repeated_and_reset_forgets(setup):
    rows = setup.rows()
    evaluator = setup.fed(setup.rows(seed=1))
    assert_same(setup, observed(evaluator), observed(evaluator))
    evaluator.reset()
    evaluator.update(**part(rows, slice(30)))
    observed(evaluator)
    evaluator.update(**part(rows, slice(30, 90)))
    assert_same(setup, observed(evaluator), observed(setup.fed(rows)))


def test_forward_gives_the_batch_and_keeps_the_whole(setup):
    rows, evaluator = setup.rows(), setup.fed()
    for index in (slice(45), slice(45, 90)):
        values, alone = evaluator(**part(rows, index)), observed(setup.fed(part(rows, index)))
        assert_same(setup, values, {name: alone[name] for name in values})
    assert_same(setup, observed(evaluator), observed(setup.fed(rows)))


def test_masked_rows_may_hold_anything(setup, route):
    rows, keep = setup.rows(), torch.arange(90) % 3 > 0
    spoiled = {name: values.clone() for name, values in rows.items()}
    for name, junk in {"preds": torch.nan, "target": 99, "group": 12345}.items():
        if name in spoiled:
            spoiled[name][~keep] = junk
    spoiled["preds"][0] = 1e30
    assert_same(setup, observed(setup.fed(spoiled | {"mask": keep})), observed(setup.fed(part(rows, keep))))


def test_a_weight_is_a_number_of_copies(setup, route):
    if not setup.takes_weights:
        with pytest.raises(ek.InputError, match="sample_weight does not apply"):
            setup.fed(setup.rows() | {"sample_weight": torch.ones(90)})
        return
    for rows in (setup.rows(), ungrouped(setup)):
        weights = torch.arange(90) % 3
        copies = observed(setup.fed(part(rows, torch.arange(90).repeat_interleave(weights))))
        ones = weights == 1  # a batch without weights counts each row once
        weighted = setup.fed(part(rows, ones), part(rows | {"sample_weight": weights}, ~ones))
        assert_same(setup, observed(weighted), copies, exact=False, without=["count", "mistakes"])


def test_nan_predictions_propagate_raise_or_are_omitted(setup, route):
    rows, spoiled = setup.rows(), setup.rows()
    spoiled["preds"][[3, 50]] = torch.nan
    with pytest.warns(ek.EvalWarning, match="2 of 90 rows have NaN"):
        assert all(value.isnan().all() for value in setup.fed(spoiled).compute().values())
    with pytest.raises(ek.InputError, match="2 rows have NaN"):
        setup.fed(spoiled, nan_policy="raise").compute()
    rest = part(rows, [row for row in range(90) if row not in (3, 50)])
    assert_same(setup, observed(setup.fed(spoiled, nan_policy="omit")), observed(setup.fed(rest)))


def test_no_rows_give_nan(setup, route):
    rows = setup.rows()
    for evaluator in (setup.fed(), setup.fed(part(rows, slice(0))), setup.fed(rows | {"mask": torch.zeros(90)})):
        with pytest.warns(ek.EvalWarning, match="No rows"):
            result = evaluator.result()
        assert all(value.isnan().all() for value in result.values())
        assert "0 rows" in result.report(intervals=True)


def test_shared_ids_count_once(setup, route):
    rows = setup.rows() | {"ids": torch.arange(90) * 3}
    batches = [part(rows, slice(60)), part(rows, slice(40, 90)), part(rows, [5, 5, 80])]
    assert_same(setup, observed(setup.fed(*batches, dedupe="ids")), observed(setup.fed(rows)))


def test_a_group_is_its_rows_alone(setup):
    if setup.task in ("retrieval", "clustering") or "threshold" in setup.options:
        pytest.skip("no subgroups, or one threshold for all of them")
    rows = setup.rows()
    with pytest.warns(ek.EvalWarning, match=r"NaN predictions"):
        groups = (
            setup.fed(rows, part(rows, [0]) | {"preds": rows["preds"][:1] * torch.nan, "group": [99]}).result().groups
        )
    assert list(groups) == [-7, 0, 7, 99]
    for key in (-7, 0, 7):
        alone = observed(setup.fed(part(rows, rows["group"] == key)))
        names = [name for name in groups[key] if not name.startswith(("demographic", "equal_opp"))]
        assert_same(setup, {name: groups[key][name] for name in names}, {name: alone[name] for name in names}, False)


def test_the_mode_and_precision_of_the_model_change_nothing(setup):
    rows = setup.rows()
    evaluator, expected = setup.fed(), observed(setup.fed(rows))
    with torch.inference_mode():
        evaluator.update(**part(rows, slice(30)))
        observed(evaluator)
    evaluator.to(torch.bfloat16).set_dtype(torch.float16)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast("cpu"):
            evaluator.update(**part(rows, slice(30, 90)))
            values = observed(evaluator)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(setup, values, expected, without=["threshold", "mistakes"])


@pytest.mark.parametrize("staged", [-1, 10_000])
def test_inputs_are_never_changed_aliased_or_kept_with_their_graph(setup, staged, route, monkeypatch):
    monkeypatch.setattr(evaluation, "LARGEST_STAGED", staged)
    extra = {"mask": torch.ones(90, dtype=torch.bool)} if staged > 0 else {}
    extra |= {"sample_weight": torch.ones(90, dtype=torch.float64)} if setup.takes_weights else {}
    rows = setup.rows() | extra
    given = {name: values.clone() for name, values in rows.items()}
    evaluator = setup.fed(given | {"preds": given["preds"].requires_grad_()})
    with torch.no_grad():
        for name, values in given.items():
            assert torch.equal(values, rows[name])
            values.zero_()
    values = observed(evaluator)
    assert_same(setup, values, observed(setup.fed(rows)))
    assert not any(value.requires_grad for value in values.values())


def test_values_are_float64_and_within_their_range(setup):
    evaluator = setup.fed(setup.rows())
    values = observed(evaluator)
    for spec in evaluator.config.plan.specs:
        value, (low, high) = values[spec.name], spec.formula.bounds
        assert value.dtype == (torch.int64 if spec.formula.name == "confusion_matrix" else torch.float64)
        assert ((low <= value) & (value <= high)).all(), spec.name


def test_a_result_survives_pickling(setup):
    result = ek.Result(setup.fed(setup.rows()).evaluation.finish(evaluation.Ranks()))
    assert pickle.loads(pickle.dumps(result)).report(6) == result.report(6)


def test_each_formula_has_a_class_that_gives_the_same_value(setup):
    classes = [kind for name in ek.__all__ if hasattr(kind := getattr(ek, name), "formula")]
    classes = [kind for kind in classes if kind not in (ek.ROC, ek.PrecisionRecallCurve)]
    by_formula = {kind.formula: kind for kind in reversed(classes) if kind.default_task in ("binary", setup.task)}
    rows = setup.rows()
    together = observed(setup.fed(rows))
    assert {formula.name for formula in registry.formulas(setup.task)} <= by_formula.keys()
    for entry in setup.config.metrics:
        options = {key: value for key, value in entry.items() if key not in ("metric", "name")}
        metric = by_formula[entry["metric"]](setup.config, **options)
        assert_same(setup, {entry["name"]: metric(**rows)}, {entry["name"]: together[entry["name"]]})


def test_an_epoch_of_nothing_but_nan_gives_nan_of_the_usual_shapes(setup, route):
    rows = setup.rows() | ({"sample_weight": torch.ones(90)} if setup.takes_weights else {})
    usual, values = observed(setup.fed(rows)), observed(setup.fed(rows | {"preds": rows["preds"] * torch.nan}))
    for spec in setup.config.plan.specs:
        assert values[spec.name].isnan().all()
        assert values[spec.name].ndim == usual[spec.name].ndim
