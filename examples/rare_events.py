"""Fraud in 1 payment of 500, evaluated on a sample that keeps every fraud and 1 in 50 of the clean payments.

Sample weights undo the sampling. Without them, precision looks far better than it would be in use.
"""

import torch

import lightning_evalkit as ek

KEPT = 0.02
CONFIG = {"classes": ["clean", "fraud"], "input_type": "logits", "metrics": ["precision", "recall", "ap", "auroc"]}


def sample(payments=500_000):
    """A detector's logits, the truth, and how many payments each row stands for."""
    fraud = torch.rand(payments) < 0.002
    fraud = fraud[fraud | (torch.rand(payments) < KEPT)]
    return torch.randn(len(fraud)) + 3 * fraud - 4, fraud, torch.where(fraud, 1.0, 1 / KEPT)


torch.manual_seed(0)

# Fit the cut that finds 80% of the fraud on one sample, and judge it on another.
logits, target, weight = sample()
cut = ek.evaluate(logits, target, CONFIG, sample_weight=weight, threshold={"recall": 0.8}).threshold

logits, target, weight = sample()
weighted = ek.evaluate(logits, target, CONFIG, sample_weight=weight, threshold=cut)
unweighted = ek.evaluate(logits, target, CONFIG, threshold=cut)
print(weighted)
print(f"\nWithout the weights, precision would read {unweighted['precision']:.4f} and AP {unweighted['ap']:.4f}.")
