"""Regression on the diabetes data, streamed in batches and split by sex."""

import torch
from sklearn.datasets import load_diabetes

import lightning_evalkit as ek

x, y = (torch.as_tensor(array) for array in load_diabetes(return_X_y=True))
x = torch.cat([x, torch.ones(len(x), 1)], 1)
weights = torch.linalg.lstsq(x[:300], y[:300, None]).solution

evaluator = ek.Evaluator(task="regression", metrics=["mae", "rmse", "r2", "pearson"])
for features, target in zip(x[300:].split(32), y[300:].split(32), strict=True):
    evaluator.update(features @ weights, target, group=features[:, 1] > 0)
print(evaluator.result())
