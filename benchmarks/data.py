"""Seeded predictions of middling models."""

import torch


def binary(rows, share=0.3, labels=(), logits=False):
    generator = torch.Generator().manual_seed(0)
    target = (torch.rand(rows, *labels, generator=generator) < share).long()
    scores = torch.randn(rows, *labels, generator=generator) + 1.5 * target - 0.75
    return scores if logits else scores.sigmoid(), target


def multiclass(rows, classes, logits=False, skill=3.0):
    """With 1,000 classes, the default skill gives a top-1 accuracy of about 40%."""
    generator = torch.Generator().manual_seed(0)
    target = torch.randperm(rows, generator=generator) % classes
    scores = torch.randn(rows, classes, generator=generator)
    scores[torch.arange(rows), target] += skill
    return scores if logits else scores.softmax(1), target


def batched(rows, size, device="cpu"):
    return list(zip(*(values.to(device).split(size) for values in rows), strict=True))
