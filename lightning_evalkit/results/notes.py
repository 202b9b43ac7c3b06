"""What a user must be told about a finished evaluation, beyond what each formula says."""

import numpy as np

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.formulas.rules import too_few_negatives
from lightning_evalkit.tallies.state import dropped_message

# With `bins`, a wider bound than this means that the bins do not fit the scores.
_COARSE = 0.02


def auroc_error_bound(summary: Summary) -> float:
    """Pairs in one bin count as a half, and could be anything. For several classes, the widest bound of any."""
    table = summary.tables.get("classes")
    if table is None or not summary.plan.config.bins:
        return 0.0
    with np.errstate(all="ignore"):
        tables = summary.tables.values()
        bounds = [t.sum(lambda step: (step.fp - step.fp_above) / 2) / (t.positives * t.negatives) for t in tables]
    return float(np.fmax.reduce(np.concatenate(bounds), initial=0))


def general_notes(summary: Summary) -> list[str]:
    plan, rows_with_nan = summary.plan, int(summary.sum("nan")[0, 0])
    if rows_with_nan and plan.config.nan_policy == "propagate":
        return [
            f"{rows_with_nan} of {rows_with_nan + int(summary.sum('rows')[0, 0])} rows have NaN predictions, "
            "so the values are NaN. To leave those rows out, set nan_policy='omit'."
        ]
    if "dropped" in summary.flags:
        return [dropped_message(plan)]
    if summary.sum("weight")[0, 0] == 0:
        return ["No rows counted, so the values are NaN. Check that update ran, and its mask and ignore_index."]
    notes = []
    if plan.rule and summary.threshold:
        unmet = np.isnan(summary.threshold.cuts).nonzero()[0]
        if unmet.size:
            where = f" for {plan.classes.listed(unmet)}" * (plan.task == "multilabel")
            notes.append(f"No threshold reaches {plan.rule}{where}, so what depends on it is NaN. Loosen the target.")
        table = summary.tables["classes"]
        table = table.columns(plan.ranked.index(plan.positive)) if plan.task == "binary" else table
        if "fitted" in summary.flags and (scarce := too_few_negatives(plan.rule, table)):
            notes.append(scarce)
    if plan.config.bins and (bound := auroc_error_bound(summary)) > _COARSE:
        notes.append(f"The scores crowd into few bins, so AUROC may be off by {bound:.2g}. Raise or remove `bins`.")
    return notes
