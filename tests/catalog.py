"""Every registered metric, with seeded rows that suit it. The laws run over this list."""

import warnings
from dataclasses import dataclass

import torch

import lightning_evalkit as ek
from lightning_evalkit import registry
from lightning_evalkit.config.specs import AVERAGES

CLASSES = 4
_OPTIONS = {"beta": 2, "top_k": 2, "max_fpr": 0.4, "multi_class": "ovo", "weights": "quadratic"}


def entries(task):
    """Each formula of a task, with each average that makes a difference to it."""
    for formula in registry.formulas(task):
        needed = [name for name, option in formula.options.items() if option.default is option.empty]
        entry = {"metric": formula.name, **{name: _OPTIONS[name] for name in needed}}
        averaged = formula.on in ("counts", "ranking") or (task == "multilabel" and formula.on == "agreement")
        for average in AVERAGES[task][: None if averaged or formula.on in ("rows", "parts") else 1]:
            if ("balanced" in formula.needs and average != "macro") or (formula.on, average) == (
                "agreement",
                "samples",
            ):
                continue
            yield entry | {"average": average, "name": "-".join([formula.name, *needed, average])}
    if task in registry.CLASSIFICATION:
        yield {"metric": "recall", "at": {"fpr": 0.3}, "name": "recall-at"}


@dataclass
class Setup:
    """All the metrics of a task in one evaluator, under some options."""

    name: str
    task: str
    options: dict

    @property
    def config(self):
        classes = {"num_classes": CLASSES} if self.task in ("multiclass", "multilabel") else {}
        metrics = list(entries(self.task))
        if "bins" in self.options:
            metrics = [m for m in metrics if m.get("average") != "samples" and "multi_class" not in m]
        return ek.Config(task=self.task, metrics=metrics, **classes, **self.options)

    @property
    def takes_weights(self):
        return self.task not in ("retrieval", "clustering")

    def rows(self, count=90, seed=0):
        """Keywords for ``update``. Scores are rounded, so that there are ties."""
        generator = torch.Generator().manual_seed(seed)

        def noise(*shape):
            return torch.randn(count, *shape, generator=generator)

        labels = torch.randint(CLASSES, (count,), generator=generator)
        group = torch.randint(3, (count,), generator=generator) * 7 - 7
        if self.task == "regression":
            target = noise(CLASSES) + 5
            return {"preds": target + noise(CLASSES), "target": target, "group": group}
        if self.task == "clustering":
            return {"preds": noise(3) + labels[:, None], "target": labels}
        target = {"multiclass": labels, "multilabel": (noise(CLASSES) > 0.3).long()}.get(self.task, labels % 2)
        signal = torch.eye(CLASSES)[target] if self.task == "multiclass" else target - 0.5
        preds = (1.5 * signal + noise(*signal.shape[1:])).round(decimals=1)
        if self.task != "retrieval" and self.options.get("input_type") != "logits":
            preds = (preds.softmax(1) if self.task == "multiclass" else preds.sigmoid()).round(decimals=2)
        return {"preds": preds, "target": target, "group": group}

    def fed(self, *batches, **options):
        evaluator = ek.Evaluator(self.config, **options)
        for batch in batches:
            evaluator.update(**batch)
        return evaluator


SETUPS = [
    *(Setup(task, task, {}) for task in registry.TASKS),
    *(Setup(f"{task}-logits", task, {"input_type": "logits"}) for task in registry.CLASSIFICATION),
    Setup("binary-zero-positive-rule", "binary", {"pos_label": 0, "threshold": {"recall": 0.8}, "keep_mistakes": 4}),
    Setup("multilabel-rule", "multilabel", {"threshold": {"maximize": "f1"}, "keep_mistakes": 4}),
    Setup("multiclass-bins", "multiclass", {"bins": 64, "keep_mistakes": 4}),
]


def part(rows, index):
    return {name: values[index] for name, values in rows.items()}


def observed(evaluator, **how):
    """All that a Result shows, as tensors by name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ek.EvalWarning)
        result = evaluator.result(**how)
    values = dict(result) | {"count": torch.tensor(result.count)}
    if result.has_groups:
        values |= {f"groups/{name}": column for name, column in result.groups.table().items()}
    if result.plan.rule:
        values["threshold"] = torch.tensor(result.threshold.cuts)
    if result.plan.config.keep_mistakes:
        values["mistakes"] = torch.tensor([mistake[1:4] for mistake in result.mistakes()])
    return values


def is_floating_sum(setup, name):
    """Only these may differ in their last bits between two orders of the same unweighted rows."""
    metric = name.removeprefix("groups/").partition("-")[0]
    if metric in ("count", "threshold", "mistakes"):
        return False
    formula = registry.lookup(setup.task, metric)
    return (
        formula.on in ("rows", "parts")
        or bool(formula.needs & {"calibration", "moments", "kept"})
        or name.endswith("samples")
        or "multi_class" in name
    )


def assert_same(setup, actual, expected, exact=True, without=()):
    assert actual.keys() == expected.keys()
    for name in actual:
        if name.removeprefix("groups/") not in without:
            tolerance = 0 if exact and not is_floating_sum(setup, name) else 1e-12
            torch.testing.assert_close(
                actual[name].double(),
                expected[name].double(),
                rtol=tolerance,
                atol=tolerance,
                equal_nan=True,
                msg=lambda text, name=name: f"{name}: {text}",
            )
