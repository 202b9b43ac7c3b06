"""Several metrics over shared tallies: streamed, or in one call."""

from typing import Any, Unpack

import numpy as np
from torch import Tensor

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.config.reuse import config_of
from lightning_evalkit.config.schema import OPTIONS_HELP, ConfigSource, Options
from lightning_evalkit.metrics.base import TallyMetric
from lightning_evalkit.metrics.evaluation import Evaluation
from lightning_evalkit.results.result import Result


class Evaluator(TallyMetric):
    """Any number of metrics over one set of tallies. ``compute()`` maps their names to float64 tensors.

    >>> evaluator = Evaluator(pos_label=0, metrics=["recall"])
    >>> evaluator.update([0.1, 0.3, 0.6, 0.8], [0, 0, 0, 1])
    >>> round(evaluator.compute()["recall"].item(), 3)
    0.667
    """

    def _value_of(self, result: Result) -> dict[str, Tensor]:
        return dict(result)


def evaluate(
    preds: Any,
    target: Any,
    config: ConfigSource = None,
    *,
    sample_weight: Any = None,
    mask: Any = None,
    group: Any = None,
    ids: Any = None,
    n_relevant: Any = None,
    **options: Unpack[Options],
) -> Result:
    """Evaluate this process's rows in one call. The keywords before the options are those of ``update``.

    >>> evaluate([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])["auroc"].item()
    0.75
    """
    evaluation = Evaluation(config_of(config, options))
    if ids is None and evaluation.config.keep_mistakes and not evaluation.config.dedupe:
        ids = np.arange(len(target))
    extras = {"sample_weight": sample_weight, "mask": mask, "group": group, "ids": ids, "n_relevant": n_relevant}
    if checked := evaluation.checked(preds, target, extras):
        evaluation.accept(checked, stage=False)
    result = Result(evaluation.finish(Ranks()))
    result.warn()
    return result


for _entry_point in (Evaluator, evaluate):
    _entry_point.__doc__ = f"{_entry_point.__doc__}{OPTIONS_HELP}"
