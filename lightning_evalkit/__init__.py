"""Exact, fast evaluation metrics for PyTorch and Lightning, on any number of devices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_evalkit.combine.sampler import EvalSampler
from lightning_evalkit.config.schema import Config
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.errors import ConfigError, EvalWarning, InputError, NotTallied
from lightning_evalkit.metrics.classes import (
    AUROC,
    EER,
    ROC,
    Accuracy,
    AveragePrecision,
    BalancedAccuracy,
    BrierScore,
    CalibrationError,
    CalinskiHarabaszScore,
    CohenKappa,
    ConfusionMatrix,
    CosineSimilarity,
    DemographicParity,
    EqualOpportunity,
    F1Score,
    FalseNegativeRate,
    FalsePositiveRate,
    FBetaScore,
    HammingAccuracy,
    HammingDistance,
    HingeLoss,
    JaccardIndex,
    LogAUC,
    LogLoss,
    MatthewsCorrCoef,
    MeanAbsoluteError,
    MeanSquaredError,
    MultilabelCoverageError,
    MultilabelRankingAveragePrecision,
    MultilabelRankingLoss,
    NegativePredictiveValue,
    PearsonCorrCoef,
    PositiveRate,
    Precision,
    PrecisionRecallCurve,
    R2Score,
    Recall,
    RetrievalMAP,
    RetrievalMRR,
    RetrievalPrecision,
    RetrievalRecall,
    RootMeanSquaredError,
    SilhouetteScore,
    SingleMetric,
    Specificity,
)
from lightning_evalkit.metrics.evaluator import Evaluator, evaluate
from lightning_evalkit.registry import register
from lightning_evalkit.results.result import Result

if TYPE_CHECKING:
    from lightning_evalkit.callback.callback import EvalCallback
    from lightning_evalkit.metrics.compare import compare
    from lightning_evalkit.tasks.regression import pairwise_cosine

# These load on first use, so that importing the package loads neither Lightning nor the other tasks.
_LAZY = {"EvalCallback": "callback.callback", "compare": "metrics.compare", "pairwise_cosine": "tasks.regression"}

__all__ = [
    "AUROC",
    "EER",
    "ROC",
    "Accuracy",
    "AveragePrecision",
    "BalancedAccuracy",
    "BrierScore",
    "CalibrationError",
    "CalinskiHarabaszScore",
    "CohenKappa",
    "Config",
    "ConfigError",
    "ConfusionMatrix",
    "CosineSimilarity",
    "DemographicParity",
    "EqualOpportunity",
    "EvalCallback",
    "EvalSampler",
    "EvalWarning",
    "Evaluator",
    "F1Score",
    "FBetaScore",
    "FalseNegativeRate",
    "FalsePositiveRate",
    "HammingAccuracy",
    "HammingDistance",
    "HingeLoss",
    "InputError",
    "JaccardIndex",
    "LogAUC",
    "LogLoss",
    "MatthewsCorrCoef",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "MultilabelCoverageError",
    "MultilabelRankingAveragePrecision",
    "MultilabelRankingLoss",
    "NegativePredictiveValue",
    "NotTallied",
    "PearsonCorrCoef",
    "PositiveRate",
    "Precision",
    "PrecisionRecallCurve",
    "R2Score",
    "Recall",
    "Result",
    "RetrievalMAP",
    "RetrievalMRR",
    "RetrievalPrecision",
    "RetrievalRecall",
    "RootMeanSquaredError",
    "SilhouetteScore",
    "SingleMetric",
    "Specificity",
    "Threshold",
    "compare",
    "evaluate",
    "pairwise_cosine",
    "register",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    for task in ("Binary", "Multiclass", "Multilabel"):
        if name.removeprefix(task) in __all__:
            arguments = f"task={task.lower()!r}" + ", num_classes=..." * (task != "Binary")
            raise AttributeError(f"One class serves every task: {name.removeprefix(task)}({arguments}).")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
