"""A LightningCLI project. The model knows nothing of the metrics: cli.yaml adds them.

python examples/cli.py fit --config examples/cli.yaml
"""

import breast_cancer
import pytorch_lightning as pl
from pytorch_lightning.cli import LightningCLI


class Data(pl.LightningDataModule):
    def setup(self, stage):
        self.train, self.val, _ = breast_cancer.loaders()

    def train_dataloader(self):
        return self.train

    def val_dataloader(self):
        return self.val


if __name__ == "__main__":
    LightningCLI(breast_cancer.Classifier, Data)
