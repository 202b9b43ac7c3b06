"""Modules whose steps return their batch, so that the rows are the same on any number of devices."""

import lightning.pytorch
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, StackDataset

from tests import scikit as sk


class EchoSteps:
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return {"loss": (self.weight - 1).square(), **batch, "logits": batch["logits"] + 0 * self.weight}

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return batch

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Echo(EchoSteps, pl.LightningModule): ...


class UnifiedEcho(EchoSteps, lightning.pytorch.LightningModule): ...


def rows_of(count, *shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    target = (torch.arange(count * max(1, torch.Size(shape).numel())).view(count, *shape) % 3 > 0).long()
    return {"logits": torch.randn(target.shape, generator=generator) + target - 0.5, "target": target}


def loader(rows, batch_size=8, **options):
    return DataLoader(StackDataset(**rows), batch_size, **options)


def trainer(*callbacks, package=pl, **options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return package.Trainer(
        callbacks=list(callbacks), **quiet | {"accelerator": "cpu", "devices": 1, "max_epochs": 1} | options
    )


def reference(rows, prefix="val"):
    target, logits = rows["target"].flatten().long(), rows["logits"].flatten().float()
    scores = sk.precision_recall_fscore_support(target, logits >= 0, average="binary", zero_division=0)[:3]
    values = *scores, sk.roc_auc_score(target, logits)
    return {
        f"{prefix}/{name}": value for name, value in zip(["precision", "recall", "f1", "auroc"], values, strict=True)
    }
