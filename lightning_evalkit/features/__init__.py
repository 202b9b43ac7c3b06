"""Score, select and rank the columns of a table or an embedding."""

from typing import TYPE_CHECKING, Any

from lightning_evalkit.features.distance import distance_correlation, joint_distance_correlation
from lightning_evalkit.features.importance import Importance, permutation_importance
from lightning_evalkit.features.information import mutual_info
from lightning_evalkit.features.maximal_information import mic
from lightning_evalkit.features.methods import select
from lightning_evalkit.features.moments import anova_f, chi2, pearson, variance
from lightning_evalkit.features.selection import Selection
from lightning_evalkit.features.streaming import FeatureScores

if TYPE_CHECKING:
    from lightning_evalkit.features.pipeline import Selector as Selector

# Selector is left out, so that `import *` works without scikit-learn.
__all__ = [
    "FeatureScores",
    "Importance",
    "Selection",
    "anova_f",
    "chi2",
    "distance_correlation",
    "joint_distance_correlation",
    "mic",
    "mutual_info",
    "pearson",
    "permutation_importance",
    "select",
    "variance",
]


def __getattr__(name: str) -> Any:
    if name == "Selector":
        from lightning_evalkit.errors import import_extra

        import_extra("sklearn", "sklearn")
        from lightning_evalkit.features.pipeline import Selector

        return Selector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
