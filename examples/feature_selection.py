"""Choose 8 of the breast cancer data's 30 columns, train a network on them, and see which it relies on."""

import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_evalkit import features


def main() -> None:
    torch.manual_seed(0)
    data = load_breast_cancer()
    parts = train_test_split(data.data.astype("float32"), data.target, stratify=data.target, random_state=0)
    x_train, x_test, y_train, y_test = map(torch.from_numpy, parts)

    # Only the training rows may choose the columns, or the test score would flatter the model.
    for method in ("anova_f", "mutual_info", "distance_correlation", "tree", "rfe"):
        selection = features.select(x_train, y_train, method=method, k=8, names=data.feature_names)
        print(f"{method}: {', '.join(selection.names)}")

    model = nn.Sequential(selection, nn.BatchNorm1d(selection.out_features), nn.Linear(selection.out_features, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x_train)[:, 0], y_train.float()).backward()
        optimizer.step()

    loader = DataLoader(TensorDataset(x_test, y_test), batch_size=64)
    importance = features.permutation_importance(
        model, loader, "f1", pos_label=0, input_type="logits", names=data.feature_names
    )
    print(f"\nF1 for malignant on the test rows: {importance.baseline:.3f}. Its drop when an input is shuffled:")
    for index in importance.ranking[:8]:
        print(f"{importance.mean[index]:7.3f}  {importance.names[index]}")


if __name__ == "__main__":
    main()
