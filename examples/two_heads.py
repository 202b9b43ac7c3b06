"""Segmentation with ignored pixels, beside a multilabel head with missing labels: one callback for each head."""

import pytorch_lightning as pl
import torch
from sklearn.datasets import load_digits
from torch.nn import functional
from torch.utils.data import DataLoader, StackDataset, random_split

import lightning_evalkit as ek

pl.seed_everything(0)
pixels, digit = (torch.as_tensor(array) for array in load_digits(return_X_y=True))
ink = pixels.view(-1, 8, 8)
regions = torch.bucketize(ink, torch.tensor([2.0, 10.0])).masked_fill(torch.rand(ink.shape) < 0.1, 255)
tags = torch.stack([digit % 2 == 0, digit > 4], 1).long().masked_fill(torch.rand(len(digit), 2) < 0.3, -1)
images = (ink[:, None] / 16 + 0.1 * torch.randn(len(ink), 1, 8, 8)).float()
train, val = random_split(StackDataset(image=images, regions=regions, tags=tags), [0.7, 0.3])


class TwoHeads(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.regions, self.tags = torch.nn.Conv2d(1, 3, 3, padding=1), torch.nn.Linear(64, 2)

    def validation_step(self, batch):
        return {"regions": self.regions(batch["image"]), "tags": self.tags(batch["image"].flatten(1))}

    def training_step(self, batch):
        logits, known = self.validation_step(batch), batch["tags"] >= 0
        tagging = functional.binary_cross_entropy_with_logits(logits["tags"][known], batch["tags"][known].float())
        return tagging + functional.cross_entropy(logits["regions"], batch["regions"], ignore_index=255)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


def head(name, **options):
    return ek.EvalCallback(
        name=name, extract=lambda out, batch: {"logits": out[name], "target": batch[name]}, **options
    )


heads = [
    head("regions", task="multiclass", classes=["paper", "edge", "ink"], ignore_index=255, metrics=["iou", "accuracy"]),
    head("tags", task="multilabel", classes=["even", "large"], ignore_index=-1, metrics=["f1", "ap"]),
]
trainer = pl.Trainer(devices=1, max_epochs=3, callbacks=[*heads], default_root_dir="runs")
trainer.fit(TwoHeads(), DataLoader(train, 32, shuffle=True), DataLoader(val, 256))
print(*(callback.results["val"] for callback in heads), sep="\n\n")
