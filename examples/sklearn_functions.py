"""scikit-learn's metrics on tensors, and a search that follows a config's positive label."""

from pathlib import Path

import torch
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lightning_evalkit.sklearn import classification_report, roc_auc_score, scorer

CONFIG = Path(__file__).parents[1] / "configs" / "named_classes.yaml"


def main() -> None:
    X, y = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

    # The config defines f2, and makes label 0, malignant, the positive class.
    model = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(model, {"logisticregression__C": [0.01, 0.1, 1]}, scoring=scorer("f2", CONFIG))
    search.fit(X_train, y_train)
    print(f"best {search.best_params_}: F2 of malignant {search.best_score_:.3f}\n")

    target, logits = torch.tensor(y_test), torch.tensor(search.decision_function(X_test), dtype=torch.bfloat16)
    print(classification_report(target, (logits > 0).long(), target_names=["malignant", "benign"]))
    print(f"AUROC {roc_auc_score(target, logits):.3f}")


if __name__ == "__main__":
    main()
