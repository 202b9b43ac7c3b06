"""scikit-learn's classification metrics on our engine, and our metrics as its scorers. None of it needs it."""

from lightning_evalkit.sklearn.areas import average_precision_score, roc_auc_score
from lightning_evalkit.sklearn.curves import auc, roc_curve
from lightning_evalkit.sklearn.decisions import (
    accuracy_score,
    confusion_matrix,
    f1_score,
    precision_score,
    recall_score,
)
from lightning_evalkit.sklearn.report import classification_report
from lightning_evalkit.sklearn.scoring import scorer

__all__ = [
    "accuracy_score",
    "auc",
    "average_precision_score",
    "classification_report",
    "confusion_matrix",
    "f1_score",
    "precision_score",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "scorer",
]
