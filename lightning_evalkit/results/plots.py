"""Pictures of a Result. matplotlib loads on first use, and pyplot never does."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_evalkit import registry
from lightning_evalkit.combine.summary import Counts
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.errors import ConfigError, NotTallied, import_extra, suggest
from lightning_evalkit.formulas import counts as formulas
from lightning_evalkit.formulas.rowwise import CALIBRATION_BINS, calibration
from lightning_evalkit.results.curves import Polygon

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from lightning_evalkit.results.result import Result

_NAMED_CURVES = 10
_NAMED_CELLS, _NUMBERED_CELLS = 40, 15
_LARGEST_IMAGE = 250
_CHANCE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1}
_POINT: dict[str, Any] = {"marker": "o", "linestyle": "none", "markeredgecolor": "black", "zorder": 5}
_DET_TICKS = np.array([0.0001, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95])


def plot(result: Result, kind: str | None, label: int | str | None, ax: Axes | None) -> Figure:
    plan = result.plan
    kind = kind or _usual_kind(result)
    check_plots(plan, [kind])
    if label is not None:
        labels = [plan.classes.index(label, "label")]
    else:
        labels = [plan.positive] if plan.task == "binary" else list(range(len(plan.classes)))
    if ax is None:
        ax = import_extra("matplotlib.figure", "plots").Figure(figsize=(6.4, 5.4), layout="constrained").add_subplot()
    assert ax is not None
    with np.errstate(all="ignore"):
        title = KINDS[kind](ax, result, labels)
    if len(labels) == 1:
        title += f", positive class: {_text(result.classes[labels[0]])}"
    ax.set_title(title)
    if kind != "confusion":
        ax.grid(alpha=0.25)
        corner: Any = {"roc": "lower right", "det": "upper right"}.get(kind, "best")
        ax.legend(fontsize="small", loc=corner)
    return ax.figure  # type: ignore[return-value]


def check_plots(plan: Plan, kinds: Iterable[str]) -> None:
    """Refuse now what could not be drawn after an epoch."""
    for kind in kinds:
        if kind not in KINDS:
            raise ConfigError(f"there is no {kind!r} plot. {suggest(kind, KINDS)}", "plots")
        needs, metric = {"confusion": ("matrix", "confusion_matrix"), "calibration": ("calibration", "ece")}.get(
            kind, ("ranking", "auroc")
        )
        kept_anyway = (
            kind == "confusion"
            and plan.classifies
            and plan.decides
            and (plan.task != "multiclass" or plan.keeps_matrix)
        )
        if needs not in plan.needs and not kept_anyway:
            raise NotTallied(f"The {kind} plot needs a classification task with {metric} in `metrics`.")
        import_extra("matplotlib", "plots")


def _usual_kind(result: Result) -> str:
    spec = result.plan.specs[0]
    by_name = {"average_precision": "pr", "eer": "det", "ece": "calibration"}
    return by_name.get(spec.formula.name, "roc" if "ranking" in spec.needs else "confusion")


def _text(name: str) -> str:
    """A class name that matplotlib takes as it is: not as mathematics, nor, for a leading underscore, as hidden."""
    name = name if len(name) <= 28 else f"{name[:27]}…"
    return ("\u200b" if name.startswith("_") else "") + name.replace("$", r"\$")


def thinned(x: np.ndarray, y: np.ndarray, /, *, cells: int = 600) -> tuple[np.ndarray, np.ndarray]:
    """Only the points at which a curve enters or leaves a cell of a grid as fine as the picture."""
    moves = np.zeros(len(x) + 1, bool)
    for values in (x, y):
        known = values[np.isfinite(values)]
        moves[1:-1] |= np.diff(np.floor(values * cells / (np.ptp(known) if known.size else 1))) != 0
    moves[[0, -1]] = True
    kept = moves[1:] | moves[:-1]
    return x[kept], y[kept]


def _draw_curves(ax: Axes, result: Result, labels: list[int], xy: Callable[[Counts], Any], metric: str) -> None:
    """A named line for each class, or for many, faint lines with the three worst named."""
    plan, summary = result.plan, result.summary
    polygons = {label: Polygon.of(summary, label) for label in labels}
    table = summary.tables["classes"]
    spec = registry.lookup(plan.task, metric)
    scores = dict(zip(plan.ranked, spec.function(table), strict=True))
    labels = [label for label in labels if not np.isnan(scores[label])]
    named = labels
    if len(labels) > _NAMED_CURVES:
        named = sorted(labels, key=scores.__getitem__, reverse=not spec.higher_is_better)[:3]
        lines = [np.column_stack(thinned(*xy(_counts(polygons[label])), cells=150)) for label in labels]
        faint = {"color": "0.3", "linewidth": 0.5, "alpha": max(0.03, 3 / len(labels) ** 0.7)}
        ax.add_collection(import_extra("matplotlib.collections", "plots").LineCollection(lines, **faint))
        ax.plot([], [], color="0.6", linewidth=0.5, label=f"all {len(labels):,} classes; the worst:")
    for label in named:
        legend = f"{_text(result.classes[label])} ({metric.upper()} {scores[label]:.3f})"
        (line,) = ax.plot(*thinned(*xy(_counts(polygons[label]))), label=legend)
        if plan.decides:
            ax.plot(*xy(Counts(*(x[0, [label]] for x in summary.counts.arrays()))), color=line.get_color(), **_POINT)
    if plan.decides:
        cut = f" (threshold {summary.threshold:.3g})" if summary.threshold and len(summary.threshold.cuts) == 1 else ""
        ax.plot([], [], color="white", label=f"operating point{cut}", **_POINT)


def _counts(polygon: Polygon) -> Counts:
    return Counts(polygon.tp, polygon.fp, polygon.tp[-1] - polygon.tp, polygon.fp[-1] - polygon.fp)


def _rate(formula: Callable[[Counts], Any], counts: Counts) -> np.ndarray:
    return np.divide(*formula(counts))


def _unit_axes(ax: Axes, x: str, y: str) -> None:
    ax.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _roc(ax: Axes, result: Result, labels: list[int]) -> str:
    _draw_curves(ax, result, labels, lambda c: (_rate(formulas.fpr, c), _rate(formulas.recall, c)), "auroc")
    ax.plot([0, 1], [0, 1], label="chance", **_CHANCE)
    _unit_axes(ax, "false positive rate", "true positive rate (recall)")
    return "ROC"


def _pr(ax: Axes, result: Result, labels: list[int]) -> str:
    _draw_curves(ax, result, labels, lambda c: (_rate(formulas.recall, c), _rate(formulas.precision, c)), "ap")
    table = result.summary.tables["classes"]
    prevalence = (table.positives / (table.positives + table.negatives))[[result.plan.ranked.index(x) for x in labels]]
    ax.axhline(prevalence.mean(), label="chance" + " (mean over classes)" * (len(labels) > 1), **_CHANCE)
    _unit_axes(ax, "recall", "precision")
    return "Precision and recall"


def _det(ax: Axes, result: Result, labels: list[int]) -> str:
    from scipy.special import ndtri

    def deviate(rate: np.ndarray) -> np.ndarray:
        return ndtri(np.clip(rate, _DET_TICKS[0] / 2, 0.995))

    _draw_curves(
        ax, result, labels, lambda c: (deviate(_rate(formulas.fpr, c)), deviate(_rate(formulas.fnr, c))), "eer"
    )
    ax.plot([-4, 4], [4, -4], label="chance", **_CHANCE)
    ticks, names, limits = ndtri(_DET_TICKS), [f"{100 * tick:g}%" for tick in _DET_TICKS], (-4, 2)
    ax.set(xlabel="false positive rate", ylabel="false negative rate", xticks=ticks, yticks=ticks)
    ax.set(xticklabels=names, yticklabels=names, xlim=limits, ylim=limits)
    return "Detection error trade-off"


def _threshold(ax: Axes, result: Result, labels: list[int]) -> str:
    plan, threshold = result.plan, result.summary.threshold
    polygons = [Polygon.of(result.summary, label) for label in labels]
    # The table knows the counts at the positives' scores. Between two, it knows only how many negatives there are.
    known = np.concatenate([polygon.thresholds[1:][np.diff(polygon.tp) > 0] for polygon in polygons])
    known = known[np.isfinite(known)]
    grid = np.linspace(known.min(), known.max(), 401) if known.size else np.zeros(1)
    totals = np.zeros((4, len(grid)))
    for label, polygon in zip(labels, polygons, strict=True):
        sign = 1 if plan.task == "binary" and label != plan.score_label else -1
        cuts, at = sign * polygon.thresholds.clip(grid[0], grid[-1]), sign * grid
        tp, fp = polygon.tp[(sign * polygon.thresholds).searchsorted(at, "right") - 1], np.interp(at, cuts, polygon.fp)
        totals[:, 1:-1] += np.stack([tp, fp, polygon.tp[-1] - tp, polygon.fp[-1] - fp])[:, 1:-1]
    for formula in (formulas.precision, formulas.recall, formulas.f1, formulas.specificity):
        ax.plot(grid, _rate(formula, Counts(*totals)), label=formula.__name__)
    if threshold and (len(threshold.cuts) == 1 or len(labels) == 1):
        cut = threshold.tolist()[labels[0] if len(threshold.cuts) > 1 else 0]
        ax.axvline(cut, color="black", linestyle=":", label=f"operating point (threshold {cut:.3g})")
    score = f" on the score of {_text(result.classes[plan.score_label])}" * (plan.task == "binary")
    ax.set(xlabel=f"threshold{score}", ylabel="value" + ", all classes pooled" * (len(labels) > 1), ylim=(-0.02, 1.02))
    return "Metrics by threshold"


def _calibration(ax: Axes, result: Result, labels: list[int]) -> str:
    plan = result.plan
    spec = next((spec for spec in plan.specs if "calibration" in spec.needs), None)
    if spec is None or (len(labels) == 1 and plan.columns > 1) or (plan.task == "binary" and labels != [plan.positive]):
        raise NotTallied("The calibration plot needs ece in `metrics`, and takes no label.")
    rows, stated, happened = (x[0] for x in calibration(result.summary, spec.options.get("n_bins", CALIBRATION_BINS)))
    ax.bar(
        (np.arange(len(rows)) + 0.5) / len(rows),
        rows / rows.sum(),
        0.9 / len(rows),
        color="0.85",
        label="share of rows",
    )
    ax.plot([0, 1], [0, 1], label="perfectly calibrated", **_CHANCE)
    ax.plot((stated / rows)[rows > 0], (happened / rows)[rows > 0], marker="o", label=f"ECE {result[spec.name]:.3f}")
    _unit_axes(ax, "probability" + " of the predicted class" * (plan.task == "multiclass"), "how often it was so")
    return "Calibration"


def _confusion(ax: Axes, result: Result, labels: list[int]) -> str:
    cells = result.confusion.matrix.numpy()
    rows = columns = [_text(name) for name in result.classes]
    ax.set(xlabel="predicted", ylabel="true")
    shares = cells / cells.sum(-1, keepdims=True)
    if result.plan.task == "multilabel":
        cells, shares = cells[labels].reshape(-1, 4), shares[labels].reshape(-1, 4)
        rows, columns = [rows[label] for label in labels], ["tn", "fp", "fn", "tp"]
        ax.set(xlabel="outcome", ylabel="label")
    extent = (-0.5, len(columns) - 0.5, len(rows) - 0.5, -0.5)
    image = np.nan_to_num(shares)
    for axis in (0, 1):  # a block shows its largest cell, which a scaled-down image would blur away
        image = np.maximum.reduceat(
            image, np.arange(0, image.shape[axis], -(-image.shape[axis] // _LARGEST_IMAGE)), axis
        )
    norm = import_extra("matplotlib.colors", "plots").PowerNorm(0.5, 0, 1)
    drawn = ax.imshow(image, cmap="Blues", norm=norm, aspect="auto", extent=extent, interpolation="nearest")
    ax.figure.colorbar(drawn, ax=ax, label="share of the true class")
    size = "medium" if len(rows) <= 6 else "small" if len(rows) <= _NUMBERED_CELLS else "xx-small"
    if len(columns) <= _NAMED_CELLS:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, columns)) > 40 else {}
        ax.set_xticks(range(len(columns)), columns, fontsize=size, **slant)
    if len(rows) <= _NAMED_CELLS:
        ax.set_yticks(range(len(rows)), rows, fontsize=size)
    for row, column in np.ndindex(cells.shape if len(rows) <= _NUMBERED_CELLS else (0, 0)):
        colour = "white" if shares[row, column] > 0.4 else "black"
        amount = f"{cells[row, column]:{'d' if cells.dtype.kind == 'i' else '.4g'}}"
        ax.text(column, row, amount, ha="center", va="center", color=colour, fontsize=size)
    return "Confusion"


KINDS = {
    "confusion": _confusion,
    "roc": _roc,
    "pr": _pr,
    "det": _det,
    "calibration": _calibration,
    "threshold": _threshold,
}
