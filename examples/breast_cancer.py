"""The data and the model that several examples share. Label 0 is malignant."""

import pytorch_lightning as pl
import torch
from sklearn.datasets import load_breast_cancer
from torch.nn import functional
from torch.utils.data import DataLoader, StackDataset


def splits():
    """Training, validation and test sets. Neither of the last two divides evenly among 2 or 3 processes."""
    features, target = (torch.as_tensor(array) for array in load_breast_cancer(return_X_y=True))
    parts = torch.randperm(len(target), generator=torch.Generator().manual_seed(0)).split([337, 119, 113])
    x = ((features - features[parts[0]].mean(0)) / features[parts[0]].std(0)).float()
    size = ["large" if radius > 14 else "small" for radius in features[:, 0]]
    return [StackDataset(x=x[rows], target=target[rows], ids=rows, size=[size[row] for row in rows]) for rows in parts]


def loaders():
    train, val, test = splits()
    return DataLoader(train, 32, shuffle=True), DataLoader(val, 32), DataLoader(test, 32)


class Classifier(pl.LightningModule):
    def __init__(self, hidden: int = 16):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(30, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 1))

    def forward(self, x):
        return self.net(x).squeeze(1)

    def training_step(self, batch):
        return functional.binary_cross_entropy_with_logits(self(batch["x"]), batch["target"].float())

    def validation_step(self, batch):
        return {"logits": self(batch["x"]), "target": batch["target"]}

    def test_step(self, batch):
        return self.validation_step(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)
