"""Ten classes: top-3 accuracy, a value for each digit, and the pairs that are most confused."""

from pathlib import Path

import pytorch_lightning as pl
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split

import lightning_evalkit as ek


class Digits(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(64, 10)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        return {"logits": self.net(batch[0]), "target": batch[1]}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


pl.seed_everything(0)
pixels, labels = load_digits(return_X_y=True)
train, val = random_split(TensorDataset(torch.tensor(pixels).float() / 16, torch.tensor(labels)), [0.7, 0.3])

evaluation = ek.EvalCallback(Path(__file__).parents[1] / "configs/multiclass.yaml", log_per_class=True)
trainer = pl.Trainer(devices=1, max_epochs=4, callbacks=[evaluation], default_root_dir="runs")
trainer.fit(Digits(), DataLoader(train, 64, shuffle=True), DataLoader(val, 256))
print(evaluation.results["val"])
evaluation.results["val"].plot("confusion").savefig("runs/digits.png", dpi=80)
