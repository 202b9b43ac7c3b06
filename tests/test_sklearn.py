"""The ten functions against scikit-learn's, on seeded random calls and on cases worked by hand."""

import inspect
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from scipy import sparse
from sklearn import metrics

from lightning_evalkit import sklearn as ours

FUNCTIONS = [name for name in ours.__all__ if name != "scorer"]
VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
ALPHABETS = [
    [0, 1, 2, 3, 4],
    [0, 1, 2, 3, 4],
    [-1, 1, 5, 6, 90],
    [1, 2, 3, 4, 5],
    [-(10**12), 1, 7, 10**12, 10**13],
    [0.0, 1.0, 2.0, 4.0, 8.0],
    [False, True],
    ["ant", "bee", "cat", "dog", "a rather long-named eel"],
]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def some(random, **choices):
    """Each keyword is left at its default a third of the time."""
    return {name: pick(random, *values) for name, values in choices.items() if random.random() < 2 / 3}


def weights(random, rows):
    """Eighths add exactly, so that a report's text does not depend on the order of addition."""
    drawn = random.integers(0, 5, rows)
    drawn[0] = 3
    return [None, drawn, drawn / 8]


def scores(random, *shape):
    drawn = random.normal(size=shape)
    tied = drawn.round()  # with both zeros
    close = 1 + np.abs(tied) * 2.0**-52
    return pick(random, drawn, np.abs(drawn), drawn.astype(np.float32), tied, tied.astype(int), close, -close)


def decision_call(random, name):
    rows, alphabet = pick(random, 1, 3, 12, 40), pick(random, *ALPHABETS)
    if random.random() < 0.25:
        alphabet = [0, 1, 2, 3]
        data = [(random.random((rows + 1, 3)) < 0.4).astype(pick(random, int, bool, float)) for _ in range(2)]
    else:
        data = [random.choice(alphabet[: pick(random, 1, 2, 2, 2, 3, 4)], rows) for _ in range(2)]
    labels = [None, *(random.permutation(alphabet)[: random.integers(1, 6)].tolist() for _ in range(2))]
    shared = {"sample_weight": weights(random, len(data[0]))}
    if name == "accuracy_score":
        return data, some(random, normalize=[True, False], **shared)
    if name == "confusion_matrix":
        return data, some(random, labels=labels, normalize=["true", "pred", "all", None], **shared)
    shared |= {"labels": labels, "zero_division": ["warn", 0, 1.0, np.nan]}
    if name == "classification_report":
        names = [None, None, ["x", "y"], ["x", "y", "a name wider than the headings"]]
        return data, some(random, target_names=names, digits=[0, 3, 14], output_dict=[True, False], **shared)
    averages = ["binary", "micro", "macro", "weighted", "samples", None]
    return data, some(random, pos_label=alphabet[:3], **shared) | {"average": pick(random, *averages)}


def ranking_call(random, name):
    rows, alphabet = pick(random, 2, 5, 12, 40), pick(random, *ALPHABETS)
    kind = pick(random, "binary", "binary", "multiclass", "multilabel")
    truth, score = random.choice(alphabet[: pick(random, 1, 2, 2, 2)], rows), scores(random, rows)
    if kind == "multilabel":
        truth, score = random.integers(0, 2, (min(rows, 8), 3)), scores(random, min(rows, 8), 3)
    elif kind == "multiclass":
        truth = np.append(alphabet[:2], random.choice(alphabet[:3], rows))
        score = scores(random, len(truth)) if name == "roc_curve" else random.dirichlet([1] * 3, 6)[truth.argsort() % 6]
    shared = {"sample_weight": [*weights(random, len(truth)), random.choice([0.1, 0.3], len(truth))]}
    if name == "roc_curve":
        return (truth, score), some(random, pos_label=alphabet[:3], drop_intermediate=[True, False], **shared)
    shared["average"] = ["micro", "macro", "weighted", "samples", None]
    if name == "average_precision_score":
        return (truth, score), some(random, pos_label=[1, 1, *alphabet[:2]], **shared)
    if kind != "multiclass":
        options = some(random, max_fpr=[None, 0.05, 0.5, 1], **shared)
        # scikit-learn fails on a partial area where a class has no weight.
        if options.get("max_fpr") and options.get("sample_weight") is not None:
            options["sample_weight"] = options["sample_weight"] + 1
        return (truth, score), options
    labels = [None, alphabet[:3], alphabet[:3], alphabet[2::-1]]
    multi_class = pick(random, "ovr", "ovr", "ovo", "ovo", "raise")
    return (truth, score), some(random, labels=labels, **shared) | {"multi_class": multi_class}


def curve_call(random, name):
    rows = pick(random, 1, 2, 9)
    x = np.sort(scores(random, rows)).astype(float)
    return (pick(random, x, x[::-1], random.permutation(x)), scores(random, rows).astype(float)), {}


def disguised(random, array):
    """The same values, as a user might hold them."""
    if not isinstance(array, np.ndarray):
        return array
    frozen = np.repeat(array, 2, 0)[::2]
    frozen.flags.writeable = False
    forms = [array, frozen, array.tolist(), pd.DataFrame(array)]
    if array.ndim == 1:
        forms += [pd.Series(array, index=np.arange(len(array))[::-1]), pd.Series(array, dtype="category")]
    if array.dtype.kind != "U":
        tensor = torch.tensor(array.copy(), requires_grad=array.dtype.kind == "f")
        forms += [tensor, list(tensor)]
    return pick(random, *forms)


def outcome(function, data, options):
    """What it returns or raises, and the categories of what it warns."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = function(*data, **options)
        except (ValueError, NotImplementedError) as error:
            return ValueError if isinstance(error, ValueError) else NotImplementedError, set()
    return value, {warning.category for warning in caught if issubclass(warning.category, UserWarning)}


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = tuple(found.values()), tuple(expected.values())
    if isinstance(expected, tuple):
        assert type(found) is tuple
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, str | type):
        assert found == expected
    else:
        if isinstance(expected, np.ndarray):
            # Older releases give thresholds in float32 for float32 scores.
            dtype = np.float64 if expected.dtype == np.float32 and VERSION < (1, 9) else expected.dtype
            assert (found.shape, found.dtype) == (expected.shape, dtype)
        else:
            assert type(found) is float
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-14)


def for_reference(name, data):
    """From 1.10, scikit-learn's average precision of float32 scores has only float32's digits."""
    widens = name == "average_precision_score" and getattr(data[1], "dtype", None) == np.float32
    return (data[0], data[1].astype(np.float64)) if widens else data


def check(name, *data, **options):
    assert_same(getattr(ours, name)(*data, **options), getattr(metrics, name)(*for_reference(name, data), **options))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_random_calls_match(name):
    make = curve_call if name == "auc" else ranking_call if name.startswith(("roc", "average")) else decision_call
    answered = 0
    for seed in range(250):
        random = np.random.default_rng([seed, FUNCTIONS.index(name)])
        data, options = make(random, name)
        expected, warned = outcome(getattr(metrics, name), for_reference(name, data), options)
        given = [disguised(random, part) for part in data], {key: disguised(random, v) for key, v in options.items()}
        found, we_warned = outcome(getattr(ours, name), *given)
        try:
            assert_same(found, expected)
            assert we_warned == warned
        except AssertionError as error:
            error.add_note(f"seed {seed}: {name}(*{data}, **{options})")
            raise
        answered += not isinstance(expected, type)
    assert answered > 80


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures_match(name):
    def shape(module):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]

    assert shape(ours) == shape(metrics)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 300])
def test_counts_over_several_blocks(classes, weighted):
    random = np.random.default_rng(0)
    truth = np.sort(random.integers(0, classes, 70_000))  # sorted, so the first rows lack most classes
    guess = np.where(random.random(len(truth)) < 0.6, truth, random.permutation(truth))
    weight = random.random(len(truth)) if weighted else None
    check("confusion_matrix", truth, guess, sample_weight=weight)
    check("f1_score", truth, guess, average=None, sample_weight=weight)


@pytest.mark.parametrize(("dtype", "decimals"), [(np.float64, 15), (np.float64, 2), (np.float32, 5)])
def test_rankings_over_several_blocks(dtype, decimals):
    random = np.random.default_rng(0)
    truth = random.integers(0, 2, (35_000, 2))
    score = (random.normal(size=truth.shape) + truth).round(decimals).astype(dtype)
    for weight in (None, random.choice([0.1, 0.7], len(truth))):
        check("roc_curve", truth[:, 0], score[:, 0], sample_weight=weight)
        check("roc_auc_score", truth, score, average=None, max_fpr=0.3, sample_weight=weight)
        check("average_precision_score", truth, score, average="micro", sample_weight=weight)


def test_auc_sees_a_turn_between_blocks():
    x = np.arange(70_000.0)
    assert ours.auc(x[::-1], x[::-1]) == 69_999**2 / 2
    with pytest.raises(ValueError, match="neither"):
        ours.auc(-np.abs(x - 2**15), x)


def test_narrow_integers_do_not_wrap():
    truth, guess = np.int8([-128, 127, 127, 0]), np.uint8([255, 127, 0, 0])
    check("confusion_matrix", truth, guess)
    assert ours.auc(np.uint8([200, 100]), np.uint8([200, 200])) == 20_000
    assert ours.roc_auc_score([0, 1, 1], np.uint8([1, 0, 255])) == 0.5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_half_precision_tensors_with_a_graph(dtype, device):
    logits = torch.randn(60, 3, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    truth, probs = torch.arange(60, device=device) % 3, logits.softmax(1).to(dtype)
    one_hot, plain = np.eye(3)[np.arange(60) % 3], probs.detach().double().cpu().numpy()
    assert_same(ours.roc_auc_score(truth, probs, multi_class="ovr"), metrics.roc_auc_score(one_hot, plain))
    assert_same(
        ours.roc_curve(truth.to(dtype), probs[:, 1], pos_label=1), metrics.roc_curve(one_hot[:, 1], plain[:, 1])
    )
    with pytest.raises(ValueError, match="softmax"):
        ours.roc_auc_score(truth, probs * 1.05, multi_class="ovr")


def test_inputs_are_left_alone():
    truth, score, weight = np.array([1, 0, 1, 0]), np.array([0.3, -0.9, 0.1, 0.3]), np.array([1.0, 2, 3, 4])
    for name in FUNCTIONS[:1] + FUNCTIONS[2:]:
        for given in (None, weight):
            getattr(ours, name)(truth, score if name.startswith(("roc", "av")) else truth, sample_weight=given)
    assert [truth.tolist(), score.tolist(), weight.tolist()] == [[1, 0, 1, 0], [0.3, -0.9, 0.1, 0.3], [1, 2, 3, 4]]


def test_sparse_nullable_and_mixed_labels():
    truth, guess = sparse.csr_array(np.eye(3, dtype=int)), sparse.csr_matrix(np.tri(3))
    check("classification_report", truth, guess)
    check("accuracy_score", truth, guess)
    check("confusion_matrix", pd.Series([0, 1, 2], dtype="Int64"), pd.Series([True, False, True], dtype="boolean"))
    check("roc_auc_score", pd.DataFrame(np.eye(3)).convert_dtypes(), np.tri(3), average=None)
    check("confusion_matrix", pd.Series(["a", "b"], dtype="string"), np.array(["a", "a"], object))
    check("classification_report", [0, 1, 1], [0.0, 1.0, 2.0], zero_division=0)
    check("classification_report", [False, True, True], [0, 1, 0])
    check("confusion_matrix", [0, 1, 1], [0, 1, 0], labels=[1, 0, 1])
    check("recall_score", [0, 1, 1], [0, 1, 0], labels=[1, 0, 1], average="micro")


LABELS, SCORES, MATRIX = [0, 1, 1], [0.2, 0.4, 0.9], np.eye(3)
REFUSED_LATELY = pytest.mark.skipif(VERSION < (1, 9), reason="older releases of scikit-learn accept this")


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("accuracy_score", (LABELS, SCORES), {}),
        ("accuracy_score", (LABELS, [1]), {}),
        pytest.param("accuracy_score", (LABELS, ["0", "1", "1"]), {}, marks=REFUSED_LATELY),
        ("accuracy_score", (LABELS, MATRIX), {}),
        ("accuracy_score", (LABELS, [0, 1, np.nan]), {}),
        ("accuracy_score", (LABELS, [0, 1, np.inf]), {}),
        ("accuracy_score", (LABELS, [0, 1, None]), {}),
        ("accuracy_score", (LABELS, np.array(LABELS, object)), {}),
        ("accuracy_score", (LABELS, np.array(LABELS, complex)), {}),
        ("accuracy_score", (MATRIX, MATRIX[:, :2]), {}),
        ("accuracy_score", (MATRIX * [1, 2, 3], MATRIX), {}),
        ("accuracy_score", (MATRIX[None], MATRIX[None]), {}),
        ("accuracy_score", ([[0], [0, 1]], [[0], [0, 1]]), {}),
        ("accuracy_score", ("ab", "ab"), {}),
        ("accuracy_score", (LABELS, LABELS), {"normalize": "all"}),
        ("accuracy_score", (LABELS, LABELS), {"sample_weight": [1, 2]}),
        ("confusion_matrix", (LABELS, LABELS), {"labels": []}),
        ("confusion_matrix", (LABELS, LABELS), {"normalize": True}),
        ("f1_score", (LABELS, LABELS), {"average": "mean"}),
        ("f1_score", (LABELS, LABELS), {"pos_label": [1]}),
        ("f1_score", (LABELS, LABELS), {"pos_label": None}),
        ("f1_score", (LABELS, LABELS), {"zero_division": 0.5}),
        ("f1_score", (MATRIX, MATRIX), {"average": None, "labels": [-1]}),
        ("classification_report", (LABELS, LABELS), {"digits": -1}),
        ("roc_auc_score", (SCORES, LABELS), {}),
        ("roc_auc_score", (LABELS, [0.1, np.nan, 0.2]), {}),
        ("roc_auc_score", (LABELS, MATRIX[:, :2]), {}),
        ("roc_auc_score", (LABELS, SCORES), {"max_fpr": 0}),
        ("roc_auc_score", ([0, 1, 2], SCORES), {"multi_class": "ovr"}),
        ("roc_auc_score", ([0, 1, 2], 2 * MATRIX), {"multi_class": "ovr"}),
        ("roc_auc_score", ([0, 1, 2], MATRIX), {"multi_class": "ovr", "max_fpr": 0.5}),
        ("roc_auc_score", ([0, 1, 2], MATRIX), {"multi_class": "ovr", "labels": [0, 1, 3]}),
        ("average_precision_score", (LABELS, [0.1, -np.inf, 0.2]), {}),
        ("roc_curve", (LABELS, SCORES[:2]), {}),
        ("roc_curve", ([], []), {}),
        ("auc", (SCORES, SCORES[:2]), {}),
        ("auc", (MATRIX, MATRIX), {}),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn")
def test_both_refuse(name, data, options):
    for module in (metrics, ours):
        with pytest.raises(ValueError):
            getattr(module, name)(*data, **options)


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("accuracy_score", ([], []), {}, "empty"),
        ("accuracy_score", (pd.Series(["a", None]), ["a", "b"]), {}, "none missing"),
        ("f1_score", (LABELS, LABELS), {"sample_weight": [1, -1, 1]}, "none negative"),
        ("f1_score", (LABELS, LABELS), {"sample_weight": [0, 0, 0]}, "not all zero"),
        ("f1_score", (LABELS, LABELS), {"sample_weight": [1, np.nan, 1]}, "finite"),
        ("f1_score", (2 * MATRIX - 1, MATRIX), {"average": "macro"}, "y_true == 1"),
        ("f1_score", (["a", "b"], ["a", "b"]), {"average": "macro", "labels": [0, 1]}, "like those of y_true"),
        ("roc_auc_score", (MATRIX, MATRIX[:, :2]), {}, "each cell"),
        ("roc_curve", (LABELS, [0, 2**60, 2**60 + 1]), {}, "ranks"),
    ],
)
def test_refusals_name_a_remedy(name, data, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ours, name)(*data, **options)


def test_a_class_of_no_weight_has_no_partial_area():
    with pytest.warns(sklearn.exceptions.UndefinedMetricWarning):
        assert np.isnan(ours.roc_auc_score(LABELS, SCORES, max_fpr=0.5, sample_weight=[0, 1, 1]))


def test_a_warning_points_at_the_caller():
    with pytest.warns(sklearn.exceptions.UndefinedMetricWarning, match="^Precision is ill-defined") as caught:
        assert ours.precision_score(LABELS, [0, 0, 0]) == 0
    assert caught[0].filename == __file__


def test_works_without_scikit_learn():
    script = """
import sys, warnings
import lightning_evalkit as ek
assert "lightning_evalkit.sklearn" not in sys.modules
sys.modules["sklearn"] = None
from lightning_evalkit import sklearn as ours
for name in set(ours.__all__) - {"scorer"}:
    getattr(ours, name)([0, 1, 1], [0, 1, 0])
with warnings.catch_warnings(record=True) as caught:
    assert ours.precision_score([0, 1], [0, 0]) == 0
assert [warning.category for warning in caught] == [ek.EvalWarning]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_published_values(public):
    table = public.table("asah")
    truth = table["outcome"]
    assert ours.roc_auc_score(truth, table["ndka"]) == public.published("asah", "auc ndka")
    partial = ours.roc_auc_score(truth, table["wfns"], max_fpr=0.1)
    assert partial == public.published("asah", "partial_auc_mcclish max_fpr=0.1 wfns")
    fpr, tpr, _ = ours.roc_curve(truth, table["wfns"], pos_label="Poor")
    assert ours.auc(fpr, tpr) == public.published("asah", "auc wfns")
